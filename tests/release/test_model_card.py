import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import ModelCard
from hypothesis import given
from hypothesis import strategies as st

from pipeline.release.card_text import escape, paragraphs
from tests.support import cards, micro, photos
from tests.support.cards import MARKDOWN


def card_of(run):
    return ModelCard.load(Path(run.json["folder"]) / "README.md")


def blocks(card, language):
    return [token.content for token in MARKDOWN.parse(card.text) if token.info == language]


def test_metadata_and_figures(cli, photo_folder, claims_ten):
    run = cli(micro.NAME, "--dataset", photo_folder, "--config", claims_ten)
    card = card_of(run)
    assert (card.data.license, card.data.base_model) == ("mit", f"timm/{micro.NAME}")
    assert (card.data.library_name, card.data.pipeline_tag) == ("transformers", "image-classification")
    results = [(result.dataset_type, result.dataset_name, result.metric_value) for result in card.data.eval_results]
    # The third is the balanced score: one of the seven classes is right.
    assert results == [("imagefolder", "photos (local folder)", value) for value in (50, 75, round(100 / 7, 3))]
    assert not re.search(r"null|!!python", card.data.to_yaml())
    assert "| Top-1 | 6 of 12 | 50.0% | 25.4% to 74.6% |" in card.text


def test_a_visitor_meets_the_sections_in_order_and_no_jargon(cli, photo_folder, claims_ten):
    run = cli(micro.NAME, "--dataset", photo_folder, "--config", claims_ten)
    card = cards.of(run)
    titles = ["Accuracy", "Use it", "Files", "Classes", "Training", "Limits", "Citation"]
    assert list(cards.sections(card)) == ["", *titles, "How this release was checked"]
    assert not re.search(r"% 4|[0-9]e[+-][0-9]|fp64|seeded|audit|label2id inverts", re.sub("[0-9a-f]{16,}", "", card))
    visible, folded = card.split("<details>")
    assert [("Wilson" in part, "one pixel apart" in part) for part in (visible, folded)] == [(False,) * 2, (True,) * 2]
    checks = cards.table(card, "What was checked")
    assert [result for _, result, _ in checks] == ["passed"] * 5
    assert float(checks[1][2]) == pytest.approx(run.json["verify"]["max_logit_diff"], rel=0.05)
    folder = Path(run.json["folder"])
    listed = {name for name, *_ in cards.table(card, "File")} | set(re.findall(r"\]\((\w+\.png)\)", card))
    assert listed == {path.name for path in folder.iterdir()} - {"README.md"}


def test_a_smoke_test_or_a_skip_claims_no_accuracy(cli, photo_folder):
    for args, words in ((["--dataset", photo_folder], "This is a smoke test"), (["--skip", "evaluate"], "no accuracy")):
        card = card_of(cli(micro.NAME, *args))
        assert "model-index" not in card.content
        assert "Top-1 accuracy" not in card.content
        assert words in card.text


@pytest.mark.parametrize("pushed", [False, True])
def test_the_snippets_run_as_written(pushed, cli, token, micro_model, micro_release, monkeypatch, capsys):
    run = cli(micro.NAME, "--skip", "evaluate", *(["--repo", "team/swin"] if pushed else ["--dry-run"]))
    snippets = blocks(card_of(run), "python")
    if not pushed:
        monkeypatch.chdir("releases")
    Path("photo.jpg").write_bytes(photos.encoded(1))
    scopes = [{} for _ in snippets]
    for snippet, scope in zip(snippets, scopes, strict=True):
        exec(snippet, scope)

    best = photos.plain_loop(micro_release, [photos.encoded(1)])[0][0]
    label = json.loads((micro_release / "config.json").read_text())["id2label"][str(best)]
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].endswith(f"% {label}")
    assert lines[5] == label
    assert lines[6].endswith("(1, 64, 4, 4)]")
    assert scopes[3]["model"].classifier.out_features == 2
    with torch.no_grad():
        features = micro_model.forward_features(scopes[2]["inputs"].pixel_values)
        torch.testing.assert_close(scopes[2]["embedding"], micro_model.forward_head(features, pre_logits=True))


def test_the_cards_command_reproduces_the_release(cli, photo_folder, tmp_path):
    shutil.copytree(photo_folder, tmp_path / "my photos" / "val")
    first = cli(micro.NAME, "--dataset", tmp_path / "my photos", "--split", "val", "--limit", 5, "--seed", 3)
    words = shlex.split(blocks(card_of(first), "sh")[0].replace("\\\n", ""))
    assert words[:4] == ["python", "-m", "pipeline", "run"]
    second = cli(*words[4:], "--out", "again", "--refresh")
    manifests = [(Path(run.json["folder"]) / "release.json").read_bytes() for run in (first, second)]
    assert manifests[0] == manifests[1]


@pytest.mark.parametrize(
    ("source_card", "expected"),
    [
        (b"---\r\nlicense: cc-by-nc-4.0\r\n---\r\n", ("cc-by-nc-4.0", None, None)),
        (
            b"---\nlicense: other\nlicense_name: x\nlicense_link: https://x.example\n---\n",
            ("other", "x", "https://x.example"),
        ),
        (
            b"---\nlicense: other\nlicense_name: x\nlicense_link: LICENSE\n---\n",
            ("other", "x", f"https://huggingface.co/timm/{micro.NAME}/blob/<commit>/LICENSE"),
        ),
        (b"No metadata here.", ("mit", None, None)),  # from timm's registry
    ],
)
def test_the_licence_is_the_sources(source_card, expected, cli, hub, micro_model):
    commit = micro.serve(hub, micro.NAME, micro_model, source_card).head
    data = card_of(cli(micro.NAME, "--skip", "evaluate")).data
    assert (
        data.license,
        data.license_name,
        data.license_link and data.license_link.replace(commit, "<commit>"),
    ) == expected


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such name")
def test_a_folders_name_stays_text(cli, photo_folder, claims_ten, tmp_path):
    name = "a|b <img src=x> [l](u) $(id) '{{7}}': #\n```"
    run = cli(micro.NAME, "--dataset", shutil.copytree(photo_folder, tmp_path / name), "--config", claims_ten)
    card, shown = card_of(run), name.replace("\n", "_")
    assert card.data.eval_results[0].dataset_name == f"{shown} (local folder)"
    assert re.findall(r"<img src=\S*", MARKDOWN.render(card.text)) == ['<img src="accuracy.png"']
    assert f"./{shown}" in shlex.split(blocks(card, "sh")[0])
    assert str(tmp_path) not in card.content


@given(st.text("ab1 \n|\\`*_[]()<>!&;~$#:/.@-", min_size=1).filter(str.strip))
def test_escaped_text_renders_as_itself_in_a_table(text):
    tokens = MARKDOWN.parse(f"| {escape(text)} | b |\n|---|---|\n")
    cell, _ = (token for token in tokens if token.type == "inline")
    assert [(child.type, child.content) for child in cell.children] == [("text", " ".join(text.split()))]


@given(st.text("a1 \n=+-.)>#*_`<", min_size=1).filter(str.strip))
def test_paragraphs_render_as_paragraphs_of_the_same_words(text):
    tokens = MARKDOWN.parse(paragraphs(text))
    parts = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in tokens} == {"paragraph_open", "inline", "paragraph_close"}
    assert ({part.type for part in parts}, " ".join(part.content for part in parts)) == (
        {"text"},
        " ".join(text.split()),
    )

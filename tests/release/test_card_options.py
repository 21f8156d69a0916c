"""What a recipe adds to a card: a description, a base model, tags, sections and a template."""

import json
from pathlib import Path

import pytest
import yaml

import pipeline
from tests.support import cards, micro, ncnn_files

SECTION = 'Use it with **CLIP**:\n\n```python\nother = AutoModel.from_pretrained("openai/clip")\n```'
WORDS = {"description": "Sorts <b>birds</b>.\n\n# Really", "base_model": "them/base"}
UNSCORED = (micro.NAME, "--skip", "evaluate")


def test_flags_keywords_and_a_recipe_give_the_same_card(cli):
    recipe = {"card": WORDS | {"tags": ["birds", "vision"], "sections": {"Also": SECTION}}}
    Path("r.yaml").write_text(yaml.safe_dump(recipe))
    card = cards.of(cli(*UNSCORED, "--config", "r.yaml"))
    flags = ["--description", WORDS["description"], "--base-model", "them/base", "--card-section", f"Also={SECTION}"]
    assert cards.of(cli(*UNSCORED, *flags, "--card-tag", "birds", "--card-tag", "vision")) == card
    result = pipeline.run(
        micro.NAME, skip="evaluate", card_tag="birds, vision", card_section={"Also": SECTION}, **WORDS
    )
    assert (result.folder / "README.md").read_text() == card

    metadata, sections = cards.metadata(card), cards.sections(card)
    assert (metadata["base_model"], metadata["base_model_relation"]) == ("them/base", "finetune")
    assert metadata["tags"] == ["vision", "swin", "birds", "hubship"]
    assert "</h1>\n<p>Sorts &lt;b&gt;birds&lt;/b&gt;.</p>\n<p># Really</p>" in cards.MARKDOWN.render(sections[""])
    assert (list(sections)[-4:-1], sections["Also"].strip()) == (["Limits", "Also", "Citation"], SECTION)


def test_a_push_leaves_the_other_models_of_a_section_alone_and_drops_itself_as_a_base(cli, command, hub, token):
    section = f'Also={SECTION}\n\n```python\nown = AutoModel.from_pretrained("{micro.NAME}")\n```'
    run = cli(*UNSCORED, "--card-section", section, "--base-model", "team/birds", "--dry-run", "--repo", "team/first")
    assert command("push", run.json["folder"], "--repo", "team/birds").status == 0
    card = hub.repos["team/birds"].files["README.md"].decode()
    other, own = cards.code(card, "python")[-2:]
    assert ('"openai/clip"' in other, '"team/birds"' in own, "team/first" in card) == (True, True, False)
    assert not {"base_model", "base_model_relation"} & cards.metadata(card).keys()


def test_an_ncnn_card_takes_the_same_options(cli):
    ncnn_files.upscaler(Path("up.param"))
    card = cards.of(cli("up.param", "--description", "Sharp.", "--card-section", "Also=Yes.", "--card-tag", "anime"))
    assert (cards.body(card).split("\n")[2], cards.sections(card)["Also"].strip()) == ("Sharp.", "Yes.")
    assert "anime" in cards.metadata(card)["tags"]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"base_model": "/home/jo/base"}, "NS/NAME"),
        ({"base_model": "them/"}, "NS/NAME"),
        ({"base_model": "runs/base"}, "a path on this machine"),
        ({"tags": ["a\nb"]}, "a tag of letters"),
        ({"sections": ["no title"]}, "TITLE=TEXT"),
        ({"sections": {"Open": "```python\nx"}}, "open"),
        ({"sections": {"Open": "<!-- a note"}}, "open"),
        ({"template": "missing.j2"}, "Cannot read"),
        ({"template": "broken.j2"}, "line 2"),
    ],
)
def test_a_mistake_stops_the_run_before_any_request(setting, words, cli, hub):
    Path("runs/base").mkdir(parents=True)
    Path("broken.j2").write_text("fine\n{% if %}")
    Path("r.yaml").write_text(json.dumps({"card": setting}))
    run = cli(*UNSCORED, "--config", "r.yaml")
    assert (run.status, words in run.stderr, "r.yaml" in run.stderr, hub.requests) == (2, True, True, [])


@pytest.fixture
def templated(cli, tmp_path):
    def run(text, *args):
        (tmp_path / "mine.j2").write_text(text)
        return cli(micro.NAME, "--card-template", tmp_path / "mine.j2", *(args or ("--skip", "evaluate")))

    return run


def test_a_template_arranges_the_standard_parts_and_its_own(templated, cli, photo_folder, claims_ten, tmp_path):
    options = ("--dataset", photo_folder, "--config", claims_ten)
    standard = cards.of(cli(micro.NAME, *options))
    assert cards.of(templated("{{ card }}", *options)) == standard
    run = templated('# {{ name }}\n\nIt scores {{ score.metrics.top1 }}%.\n\n{{ sections["Use it"] }}', *options)
    card = cards.of(run)
    assert cards.sections(card) == {
        "": f"# {micro.NAME}\n\nIt scores 50.0%.\n\n",
        "Use it": cards.sections(standard)["Use it"].rstrip(),
    }
    assert cards.metadata(card) == cards.metadata(standard)
    assert str(tmp_path) not in Path(run.json["folder"], "release.json").read_text()


def test_a_template_cannot_drop_a_score_or_a_warning(templated, photo_folder):
    assert "This is a smoke test" in cards.of(templated("It scores 50.0%.", "--dataset", photo_folder))
    assert cards.body(cards.of(templated("Ready.", "--num-classes", 3))).startswith("**The head is untrained")


@pytest.mark.parametrize(
    "text",
    [
        "{{ name.__class__.__mro__ }}",
        '{% include "mine.j2" %}',
        "{{ recipe.out }}",
        "{{ 1 / 0 }}",
        "{% for _ in range(99999) %}{{ card }}{% endfor %}",
    ],
)
def test_a_template_gets_only_its_data(text, templated):
    run = templated(text)
    assert (run.status, "cannot be rendered" in run.stderr, Path("releases", micro.NAME).exists()) == (2, True, False)

"""What a release carries over from its source's card, which is untrusted."""

import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.sources import source_card
from tests.support import cards, micro

ENTRY = "@article{Small2020,\n  title={Small Windows},\n  author={Doe, Jo}\n}"
# It has the layout of timm's cards.
CARD = f"""---
license: mit
datasets: [imagenet-1k, them/extra, /home/them/data]
---
# Model card for micro

A tiny classifier.

This model features:
 * tiny windows
 * no dropout

Trained on ImageNet-1k with the recipe below.

Recipe details:
 * Recipe `Z9`
 * Cosine schedule

## Model Details
- **Model Stats:**
  - Activations (M): 0.4
- **Papers:**
  - Small Windows: Are They Enough?: https://arxiv.org/abs/2001.00001v2
  - A Report: https://example.org/report
- **Pretrain Dataset:**
  - Set A
  - Set B
- **Dataset:** ImageNet-1k
- **Original:** https://github.com/them/micro

## Model Usage
Train it yourself, as [others](https://arxiv.org/abs/2002.00002) did.

## Citation
```bibtex
{ENTRY}
@misc{{rw2019timm,
  title = {{PyTorch Image Models}}
}}
```
"""


def released(cli, hub, model, text):
    micro.serve(hub, micro.NAME, model, text.encode())
    return cli(micro.NAME, "--skip", "evaluate")


def test_the_recipe_the_data_and_the_papers_are_carried_over(cli, hub, micro_model):
    card = cards.of(run := released(cli, hub, micro_model, CARD))
    training, citation = (cards.MARKDOWN.render(cards.sections(card)[title]) for title in ("Training", "Citation"))
    assert re.findall("<li>(.*)</li>", training) == [
        "Recipe Z9",
        "Cosine schedule",
        "Pretraining data: Set A, Set B",
        "Training data: ImageNet-1k",
        'Original: <a href="https://github.com/them/micro">github.com/them/micro</a>',
    ]
    assert ("with the recipe below" in training, "yourself" in card) == (True, False)
    assert re.findall("<li>(.*)</li>", citation) == [
        '<a href="https://arxiv.org/abs/2001.00001">Small Windows: Are They Enough?</a>',
        "A Report (https://example.org/report)",
        '<a href="https://arxiv.org/abs/2103.14030">The Swin Transformer paper</a>',
    ]
    (bibtex,) = cards.code(card, "bibtex")
    assert (ENTRY in bibtex, re.findall(r"@\w+\{(\w+)", bibtex)) == (True, ["Small2020", "rw2019timm", "liu2021Swin"])
    assert ["Design", "tiny windows; no dropout"] in cards.table(card, "At a glance")
    assert "0.4 million activations" in card
    assert cards.metadata(card)["datasets"] == ["ILSVRC/imagenet-1k", "them/extra"]

    # A release of the release keeps the papers. A local card's prose may be private.
    again = shutil.copytree(run.json["folder"], Path("again"))
    second = cards.of(cli(again, "--skip", "evaluate"))
    assert (ENTRY in second, "Are They Enough?" in second, "Recipe Z9" in second) == (True, True, False)


def test_a_card_in_prose_gives_its_linked_paper_and_a_mended_entry():
    found = source_card.parse(
        "# Net\n\nIt is from [Deep Nets](https://arxiv.org/pdf/2001.00001.pdf).\n\n## Training data\n\nMany photos.\n\n"
        "## Training results\n\nGood ones.\n\n```bibtex\nmisc{deep,\n  file={/home/jo/a.pdf},\n  title={Deep}\n}\n```"
    )
    assert found.papers == {"https://arxiv.org/abs/2001.00001": "Deep Nets"}
    assert [passage.text for passage in found.training] == ["Many photos."]
    assert found.bibtex == {"deep": "@misc{deep,\n  title={Deep}\n}"}


MARKUP = "<script>x</script> &lt;img src=y&gt; ![i](https://example.org/i.png) `[l](https://example.org) | {{ 7*7 }}`"


def test_a_sources_markup_stays_text(cli, hub, micro_model):
    text = CARD.replace("https://github.com/them/micro", "https://github.com.example.org/a/b")
    for words in ("no dropout", "Cosine schedule", "Are They Enough?", "Set B", "with the recipe below"):
        text = text.replace(words, f"{words} {MARKUP}")
    text += "\n````bibtex\n@misc{out,\n title={x}\n```\n<script>\n}\n````\n"
    card = cards.of(released(cli, hub, micro_model, text))
    html = cards.MARKDOWN.render(cards.body(card))
    assert (re.findall("<script|<img", html), html.count("[l](https://example.org) | {{ 7*7 }}")) == ([], 5)
    assert set(re.findall(r'href="https://([^/"]+)', html)) == {"arxiv.org", "huggingface.co"}


PIECES = ["# ", "## Training\n", "- ", "  - ", "Papers:", "Dataset:", "train", "features:", ": http", "\n", "\n\n", ">"]
PIECES += ["```bibtex\n", "```", "@a{b,", "title=", "[a](https://arxiv.org/abs/2001.00001)", "|-|\n", "<b>"]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_card_gives_single_lines_and_entries_that_cannot_leave_their_block(text):
    found = source_card.parse(text)
    lines = [*found.papers, *found.papers.values(), *found.facts.values(), *found.design]
    lines += [line for passage in found.training for line in (passage.text, *passage.points)]
    assert not any("\n" in line for line in lines)
    assert all(entry.startswith("@") and "```" not in entry for entry in found.bibtex.values())


@pytest.mark.parametrize("piece", ["- Papers: a: https://b\n", "> - ", "train *a\n\n", "@a{b,\n"])
def test_a_huge_card_gives_a_small_record(piece, tmp_path):
    (tmp_path / "README.md").write_text("```bibtex\n" * piece.startswith("@") + piece * 5_000)
    assert len(source_card.read(tmp_path / "README.md", is_public=True).model_dump_json()) < 5_000

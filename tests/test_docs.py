import re
from pathlib import Path

import pytest

from pipeline import recipe
from pipeline.cli import main
from pipeline.records import Result, Score
from tests.support import micro
from tests.support.outside import ROOT

PAGES = {path: path.read_text() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
REFERENCE = PAGES[ROOT / "docs" / "reference.md"]
PARAMETERS = [parameter for command in main.commands.values() for parameter in command.params]


def examples(language):
    return [block for text in PAGES.values() for block in re.findall(rf"```{language}\n(.*?)```", text, re.S)]


def test_the_reference_has_every_option_and_field():
    options = [name for option in PARAMETERS for name in option.opts if name.startswith("--")]
    names = [*options, *Result.model_fields, *Score.model_fields]
    assert [name for name in names if not re.search(rf"`{name}[ `]", REFERENCE)] == []


@pytest.mark.parametrize("text", examples("yaml"))
def test_a_recipe_example_is_valid_and_changes_something(text, tmp_path):
    (tmp_path / "example.yaml").write_text(text)
    assert recipe.load([tmp_path / "example.yaml"], {}) != recipe.load([], {})


@pytest.mark.parametrize("code", examples("python"))
def test_a_python_example_runs(code, hub):
    exec(re.sub(r"swin_\w+", micro.BARE, code), {})
    assert Path("releases", micro.NAME, "predictions.csv").is_file()


def test_links_between_pages_lead_somewhere():
    links = [page.parent / link for page, text in PAGES.items() for link in re.findall(r"\]\(([^):#]+)[)#]", text)]
    assert links
    assert [link for link in links if not link.exists()] == []

"""Uses a release as its card says."""

import re
import shlex
from pathlib import Path

from markdown_it import MarkdownIt

from pipeline.models import probes
from pipeline.release import card_text

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def of(run):
    assert run.status == 0, run.stderr
    return Path(run.json["folder"], "README.md").read_text()


def body(card):
    return "\n".join(card_text.split(card.encode()).lines)


def metadata(card):
    return card_text.split(card.encode()).metadata


def code(card, language):
    return [token.content for token in MARKDOWN.parse(body(card)) if token.info == language]


def top_blocks(content):
    """Returns the text of each heading, paragraph, table and snippet, as a Markdown parser divides the card."""
    lines = card_text.split(content).lines
    spans = [token.map for token in MARKDOWN.parse("\n".join(lines)) if token.level == 0 and token.map]
    return ["\n".join(lines[start:end]).strip() for start, end in spans]


def sections(card):
    """Returns each section's text by its title. The opening's title is empty."""
    opening, *rest = re.split(r"(?m)^## (.*)\n", body(card))
    return {"": opening} | dict(zip(rest[::2], rest[1::2], strict=True))


def table(card, first_heading):
    """Returns the cells of a table as a visitor reads them, without its head."""
    for html in re.findall(r"<table>.*?</table>", MARKDOWN.render(body(card)), re.S):
        head, *rows = (re.findall(r"<t[hd]>(.*?)</t[hd]>", row) for row in html.split("<tr>")[1:])
        if head[0].startswith(first_heading):
            return [[re.sub("<.*?>", "", cell) for cell in row] for row in rows]
    return None


def run_snippets(card):
    probes.image(300, 200).save("photo.jpg")
    scopes = [{} for _ in re.findall(r"```python\n", card)]
    for snippet, scope in zip(re.findall(r"```python\n(.*?)```", card, re.S), scopes, strict=True):
        exec(snippet, scope)
    return scopes


def run_commands(card, command):
    """Saves the recipe that the card shows, runs its shell commands, and returns their results."""
    for recipe in code(card, "yaml"):
        Path(re.search(r"save this as `(.*?)`", card)[1]).write_text(recipe)
    runs = []
    for block in code(card, "sh"):
        words = shlex.split(block.replace("\\\n", ""))
        assert words[:3] == ["python", "-m", "pipeline"]
        runs.append(command(*words[3:]))
        assert runs[-1].status == 0, f"{block}\n{runs[-1].stderr}"
    return runs

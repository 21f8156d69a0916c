"""Works on the text of a finished model card: splits it, outlines it for a later merge, and points it at a repo."""

import hashlib
import json
import re
from typing import Any, NamedTuple

import yaml

from pipeline.core.records import Record

# Do not reword this: cards in existing release folders contain it, and `for_repo` must find it to remove it.
LOCAL_HINT = "Run these from the directory that holds this folder."
SCORING_HINT = "To measure the score again with hubship:"  # Nor this: `for_repo` finds the command below it.
UNTRAINED = "**The head is untrained: its answers mean nothing until it is fine-tuned.**"

_MAX_ALIASES = 16  # Each can double what the metadata expands to.
_HEADER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_SNIPPET = re.compile(r"^```(?:python|js)\n.*?^```$", re.DOTALL | re.MULTILINE)
_MODEL_NAME = re.compile(
    r"(\bmodel=|^(?:const )?repo = |(?:from_pretrained|create_model)\(\s*)"
    r'"(?:local-dir:|hf-hub:|\./)?((?:[^"\\\n]|\\.)+)"',
    re.MULTILINE,
)
_SCORING = re.compile(rf"^({re.escape(SCORING_HINT)}\n\n```sh\npython -m pipeline evaluate )\S+", re.MULTILINE)
_FENCE = re.compile(r" {0,3}(`{3,}(?=[^`]*$)|~{3,})")
_LINKABLE = re.compile(r"https://(arxiv\.org/abs/[0-9.]+|github\.com/[\w-]+/\w[\w.-]*(/[\w-][\w.-]*)*/?)", re.ASCII)


class Card(NamedTuple):
    """A `Card` is a model card split into its front matter, that front matter parsed, and the lines of its body."""

    header: str  # the YAML front matter as it was written
    metadata: dict[str, Any]
    lines: list[str]


class Outline(Record):
    """An `Outline` records enough of a card to tell later what other people changed in it.

    It holds digests of the lines instead of their text, because the text names the repo's owner.
    """

    metadata: dict[str, Any]
    lines: str  # the digest of each line of the body, separated by spaces


def split(content: bytes) -> Card:
    """Parse a card. Raise `ValueError` or `yaml.YAMLError` unless it is UTF-8 with valid metadata."""
    text = re.sub(r"\r\n?", "\n", content.decode("utf-8-sig"))
    found = _HEADER.match(text)
    header, body = (found[1].rstrip(), text[found.end() :].strip("\n")) if found else ("", text.strip("\n"))
    if "*" in header and sum(isinstance(event, yaml.AliasEvent) for event in yaml.parse(header)) > _MAX_ALIASES:
        raise ValueError("the metadata has too many aliases")
    metadata = yaml.safe_load(header) or {}
    if not isinstance(metadata, dict):
        raise ValueError("the metadata is not a mapping")
    return Card(header, metadata, body.split("\n") if body else [])


def join(header: str, lines: list[str]) -> bytes:
    """Return the card that has this YAML front matter and these lines as its body."""
    return "\n".join(["---", header, "---", "", *lines, ""]).encode()


def digest(line: str) -> str:
    """Return a short hash of a line, ignoring trailing whitespace."""
    return hashlib.sha256(line.rstrip().encode()).hexdigest()[:8]


def outline(content: bytes) -> Outline:
    """Return the outline of a card."""
    card = split(content)
    return Outline(metadata=card.metadata, lines=" ".join(map(digest, card.lines)))


def for_repo(content: bytes, repo: str) -> bytes:
    """Return the card with code snippets that load the model from `repo`.

    This edits the text instead of rendering it again, because the templates of a later hubship would give a different
    card from the one that was built. The first snippet names the model. A user's own section may also load others.
    """
    text = content.decode().replace(f"{LOCAL_HINT}\n\n", "")
    snippets = "\n".join(_SNIPPET.findall(text))
    own_name = first[2] if (first := _MODEL_NAME.search(snippets)) else None

    def point_at_repo(found: re.Match[str]) -> str:
        scheme = "hf-hub:" if "create_model" in found[1] else ""
        return f'{found[1]}"{scheme}{repo}"' if found[2] == own_name else found[0]

    text = _SNIPPET.sub(lambda snippet: _MODEL_NAME.sub(point_at_repo, snippet[0]), text)
    text = _SCORING.sub(lambda found: found[1] + repo, text)
    return _with_valid_lineage(text.encode(), repo)


def _with_valid_lineage(content: bytes, repo: str) -> bytes:
    """Return the card without `repo` as its own base model, and without a merge of fewer than two models."""
    card = split(content)
    stated = card.metadata.get("base_model") or []
    stated = [stated] if isinstance(stated, str) else stated
    parents = list(dict.fromkeys(parent for parent in stated if parent.lower() != repo.lower()))
    metadata = card.metadata | ({"base_model": parents} if parents != stated else {})
    if not parents:
        metadata.pop("base_model", None)
        metadata.pop("base_model_relation", None)
    if len(parents) < 2 and metadata.get("base_model_relation") == "merge":
        del metadata["base_model_relation"]
    if metadata == card.metadata:
        return content
    return join(yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True).rstrip(), card.lines)


def escape(value: Any) -> str:
    """Return the value on one line, escaped so that text from outside hubship is not read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&~$#@:]|(?<=www)\.)", r"\\\1", " ".join(str(value).split()))


def paragraphs(value: str) -> str:
    """Return text from outside hubship as paragraphs, none of which is read as a list or a rule either."""
    escaped = filter(None, map(escape, re.split(r"\n\s*\n", value)))
    return "\n\n".join(re.sub(r"^([0-9]*)([-+=.)])(?!\w)", r"\1\\\2", paragraph) for paragraph in escaped)


def link(address: str, title: str | None = None) -> str:
    """Return a link to a paper on arXiv or to a repo on GitHub. An address that leads anywhere else stays text."""
    if _LINKABLE.fullmatch(address):
        return f"[{escape(title or address.removeprefix('https://'))}]({address})"
    return f"{escape(title)} ({escape(address)})" if title else escape(address)


def in_code(lines: list[str]) -> list[bool]:
    """Return for each line whether it belongs to a fenced code block that an earlier line opened."""
    flags, opening = [], ""
    for line in lines:
        flags.append(bool(opening))
        if not opening:
            opening = fence[1] if (fence := _FENCE.match(line)) else ""
        elif line.strip().startswith(opening) and not line.strip().strip(opening[0]):
            opening = ""
    return flags


def section_starts(lines: list[str]) -> list[int]:
    """Return the index of each heading of the second level."""
    return [n for n, is_code in enumerate(in_code(lines)) if lines[n].startswith("## ") and not is_code]


def without_extra_blanks(lines: list[str]) -> list[str]:
    """Return the lines with one blank line wherever a template's empty parts left several, except within code."""
    return [line for n, is_code in enumerate(in_code(lines)) if (line := lines[n]) or is_code or (n and lines[n - 1])]


def literal(value: str) -> str:
    """Return a user's text as a string for a snippet, in which `for_repo` cannot take it for the start of a name."""
    return re.sub(r'[=(](?=\s*"$)', lambda end: f"\\u{ord(end[0]):04x}", json.dumps(value, ensure_ascii=False))

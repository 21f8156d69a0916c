"""A finished card as text: its parts, its outline for a later merge, and the repo that its snippets load."""

import hashlib
import re
from typing import Any, NamedTuple

import yaml

from pipeline.core.records import Record

# Stored cards hold this sentence, so `for_repo` must go on knowing it.
LOCAL_HINT = "Run these from the directory that holds this folder."

_HEADER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_SNIPPET = re.compile(r"^```python\n.*?^```$", re.DOTALL | re.MULTILINE)
_LOADED = re.compile(r'(\bmodel=|^repo = |(?:from_pretrained|create_model)\(\s*)"(?:[^"\\\n]|\\.)+"', re.MULTILINE)


class Card(NamedTuple):
    header: str
    metadata: dict[str, Any]
    lines: list[str]


class Outline(Record):
    """Enough of a card to tell later what others changed in it. Digests, since the text names the repo's owner."""

    metadata: dict[str, Any]
    lines: str


def split(content: bytes) -> Card:
    text = re.sub(r"\r\n?", "\n", content.decode("utf-8-sig"))
    found = _HEADER.match(text)
    header, body = (found[1].rstrip(), text[found.end() :].strip("\n")) if found else ("", text.strip("\n"))
    metadata = yaml.safe_load(header) or {}
    if not isinstance(metadata, dict):
        raise ValueError("the metadata is no mapping")
    return Card(header, metadata, body.split("\n") if body else [])


def join(header: str, lines: list[str]) -> bytes:
    return "\n".join(["---", header, "---", "", *lines, ""]).encode()


def digest(line: str) -> str:
    return hashlib.sha256(line.rstrip().encode()).hexdigest()[:8]


def outline(content: bytes) -> Outline:
    card = split(content)
    return Outline(metadata=card.metadata, lines=" ".join(map(digest, card.lines)))


def for_repo(content: bytes, repo: str) -> bytes:
    """Edits the text, since the templates of a later hubship would render another card than the one that was built."""
    text = content.decode().replace(f"{LOCAL_HINT}\n\n", "")

    def named(code: re.Match[str]) -> str:
        return _LOADED.sub(lambda found: f'{found[1]}"{"hf-hub:" * ("create_model" in found[1])}{repo}"', code[0])

    return _with_valid_lineage(_SNIPPET.sub(named, text).encode(), repo)


def _with_valid_lineage(content: bytes, repo: str) -> bytes:
    """Return the card without `repo` as its own base model, and without a merge of fewer than two."""
    card = split(content)
    stated = card.metadata.get("base_model") or []
    stated = [stated] if isinstance(stated, str) else stated
    parents = list(dict.fromkeys(parent for parent in stated if parent.lower() != repo.lower()))
    metadata = card.metadata | ({"base_model": parents} if parents != stated else {})
    if not parents:
        metadata.pop("base_model", None)
    if len(parents) < 2 and metadata.get("base_model_relation") == "merge":
        del metadata["base_model_relation"]
    if metadata == card.metadata:
        return content
    return join(yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True).rstrip(), card.lines)


def escape(value: Any) -> str:
    """Keep text that is not ours from being read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&~$#@:]|(?<=www)\.)", r"\\\1", " ".join(str(value).split()))

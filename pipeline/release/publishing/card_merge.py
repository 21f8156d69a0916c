"""A three-way merge of cards: our last one, the repo's with its maintainers' edits, and our new one."""

from collections import defaultdict
from difflib import SequenceMatcher
from typing import Any

import yaml

from pipeline.release import card_text
from pipeline.release.card_text import Outline

MAX_LINES = 20_000  # comparing takes quadratic time at worst
_RESULTS = "model-index"


def merge(base: Outline | None, theirs: bytes, ours: bytes) -> tuple[bytes, list[str]]:
    """The merged card, and the places where both sides changed the same thing. There it has our version."""
    if base == card_text.outline(ours):
        return theirs, []
    try:
        old, new = card_text.split(theirs), card_text.split(ours)
        if len(old.lines) > MAX_LINES:
            return ours, [f"a text of over {MAX_LINES:,} lines"]
    except ValueError, yaml.YAMLError, RecursionError:
        return ours, ["a text that is not UTF-8 with valid metadata"]

    clashes: list[str] = []
    # A card without any metadata was overwritten, and did not choose to drop the licence.
    sides = (base.metadata if base and old.metadata else {}, old.metadata, new.metadata)
    metadata = _listed_results(_value("", *map(_keyed_results, sides), clashes=clashes))
    lines = _text(base.lines.split() if base else [], old.lines, new.lines, clashes)
    if metadata == old.metadata:
        header = old.header
    else:
        comments = [line for line in old.header.splitlines() if line.startswith("#")]
        header = "\n".join([*comments, yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True).rstrip()])
    return card_text.join(header, lines), clashes


def _value(path: str, base: Any, theirs: Any, ours: Any, *, clashes: list[str]) -> Any:
    """None stands for an absent key."""
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    if theirs is None:  # they removed what we have changed since
        return ours
    sides = (base, theirs, ours)
    if all(isinstance(side, dict | None) for side in sides):
        base, theirs, ours = (side or {} for side in sides)
        keys = {**theirs, **ours}
        merged = {k: _value(path or str(k), base.get(k), theirs.get(k), ours.get(k), clashes=clashes) for k in keys}
        return {key: value for key, value in merged.items() if value is not None}
    if path != "license" and any(isinstance(side, list) for side in sides):
        base, theirs, ours = ([] if side is None else side if isinstance(side, list) else [side] for side in sides)
        added = [item for item in theirs if item not in base and item not in ours]
        # A result that they edited and we replaced would stay on as a claim about other weights.
        if not (added and any(isinstance(item, dict) and item not in theirs + ours for item in base)):
            return [item for item in ours if item in theirs or item not in base] + added or None
        ours = ours or None
    clashes.append(f"the metadata's {path}")
    return ours


def _keyed_results(metadata: dict[str, Any]) -> dict[str, Any]:
    """`model-index` by model name, so that each side's results are merged one by one."""
    try:
        return metadata | {_RESULTS: {entry["name"]: entry for entry in metadata[_RESULTS]}}
    except KeyError, TypeError:
        return metadata


def _listed_results(metadata: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(keyed := metadata.get(_RESULTS), dict):
        return metadata
    entries = [
        {"name": name} | entry for name, entry in keyed.items() if isinstance(entry, dict) and "results" in entry
    ]
    return {key: entries if key == _RESULTS else value for key, value in metadata.items() if key != _RESULTS or entries}


def _text(base: list[str], theirs: list[str], ours: list[str], clashes: list[str]) -> list[str]:
    """`base` holds the lines' digests."""
    blank = card_text.digest("")
    their_digests = list(map(card_text.digest, theirs))
    written = set(base) - {blank}
    if len(written.intersection(their_digests)) <= len(written) / 5:  # a card of their own, with nothing to align
        return [*ours, "", *theirs] if theirs else ours

    kept, after = {}, {-1: 0}  # by base line: its place in ours if it is unchanged, and the place that follows it
    for kind, start, end, new_start, new_end in _compare(base, list(map(card_text.digest, ours))):
        for line in range(start, end):
            if kind == "equal":
                kept[line] = new_start + line - start
            after[line] = kept[line] + 1 if line in kept else new_end

    dropped: set[int] = set()
    inserted: dict[int, list[str]] = defaultdict(list)
    for kind, start, end, their_start, their_end in _compare(base, their_digests):
        if kind == "equal":
            continue
        text = theirs[their_start:their_end]
        if any(text) and any(line not in kept and base[line] != blank for line in range(start, end)):
            clashes.append(f"the edited line {next(filter(None, text))[:60]!r}")
        else:
            dropped.update(kept[line] for line in range(start, end) if line in kept)
            inserted[after[end - 1]] += text
    merged = []
    for place in range(len(ours) + 1):
        merged += inserted[place] + ([] if place in dropped else ours[place : place + 1])
    return merged


def _compare(old: list[str], new: list[str]) -> Any:
    return SequenceMatcher(None, old, new, autojunk=False).get_opcodes()

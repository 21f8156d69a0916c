"""Merges three model cards: hubship's previous one, the repo's with its maintainers' edits, and the new one."""

from collections import defaultdict
from difflib import SequenceMatcher
from typing import Any

import yaml

from pipeline.release import card_text
from pipeline.release.card_text import Outline
from pipeline.release.publishing import card_layout

MAX_LINES = 20_000  # comparing takes quadratic time at worst
_RESULTS = "model-index"


def merge(base: Outline | None, theirs: bytes, ours: bytes) -> tuple[bytes, list[str]]:
    """Return the merged card, and a description of each conflict. In a conflict, our version wins.

    `base` is the outline of the card that hubship last published, `theirs` is the card now in the repo, and `ours` is
    the new card.
    """
    if base == card_text.outline(ours):
        return theirs, []
    try:
        their_card, our_card = card_text.split(theirs), card_text.split(ours)
        if len(their_card.lines) > MAX_LINES:
            return ours, [f"the whole text, which has over {MAX_LINES:,} lines"]
    except ValueError, yaml.YAMLError, RecursionError:
        return ours, ["the whole text, which is not UTF-8 with valid metadata"]

    conflicts: list[str] = []
    # If their card has no metadata at all, it was overwritten. That is not a decision to drop the licence.
    sides = (base.metadata if base and their_card.metadata else {}, their_card.metadata, our_card.metadata)
    base_keyed, their_keyed, our_keyed = map(_keyed_results, sides)
    metadata = _listed_results(_merge_value("", base_keyed, their_keyed, our_keyed, conflicts))
    lines = _merge_lines(base.lines.split() if base else [], their_card.lines, our_card.lines, conflicts)
    if metadata == their_card.metadata:
        header = their_card.header
    else:
        comments = [line for line in their_card.header.splitlines() if line.startswith("#")]
        header = "\n".join([*comments, yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True).rstrip()])
    return card_text.join(header, lines), conflicts


def _merge_value(path: str, base: Any, theirs: Any, ours: Any, conflicts: list[str]) -> Any:
    """Return the three-way merge of a metadata value, and append any conflict to `conflicts`.

    None stands for an absent key. `path` is the top-level key that the value lies under.
    """
    if ours == base and theirs != base:  # only they changed it
        return theirs
    if theirs in (base, ours, None):  # None means that they removed a value that we have changed since
        return ours
    sides = (base, theirs, ours)
    if all(isinstance(side, dict | None) for side in sides):
        base, theirs, ours = (side or {} for side in sides)
        keys = {**theirs, **ours}
        merged = {k: _merge_value(path or str(k), base.get(k), theirs.get(k), ours.get(k), conflicts) for k in keys}
        return {key: value for key, value in merged.items() if value is not None}
    if path != "license" and any(isinstance(side, list) for side in sides):
        base, theirs, ours = ([] if side is None else side if isinstance(side, list) else [side] for side in sides)
        added = [item for item in theirs if item not in base and item not in ours]
        # If they edited a result that we replaced, keeping their version would make a claim about other weights.
        if not (added and any(isinstance(item, dict) and item not in theirs + ours for item in base)):
            return [item for item in ours if item in theirs or item not in base] + added or None
        ours = ours or None
    conflicts.append(f"the metadata's {path}")
    return ours


def _keyed_results(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the metadata with `model-index` keyed by model name, so that each model is merged separately."""
    try:
        return metadata | {_RESULTS: {entry["name"]: entry for entry in metadata[_RESULTS]}}
    except KeyError, TypeError:
        return metadata


def _listed_results(metadata: dict[str, Any]) -> dict[str, Any]:
    """Undo `_keyed_results`, dropping the entries that have no results left."""
    if not isinstance(keyed := metadata.get(_RESULTS), dict):
        return metadata
    entries = [
        {"name": name} | entry for name, entry in keyed.items() if isinstance(entry, dict) and "results" in entry
    ]
    return {key: entries if key == _RESULTS else value for key, value in metadata.items() if key != _RESULTS or entries}


def _merge_lines(base: list[str], theirs: list[str], ours: list[str], conflicts: list[str]) -> list[str]:
    """Return the three-way merge of the cards' bodies, and append any conflict to `conflicts`.

    `base` holds the digests of its lines, not their text.
    """
    blank = card_text.digest("")
    their_digests = list(map(card_text.digest, theirs))
    base_digests = set(base) - {blank}
    # If at most a fifth of the base is left, they wrote a card of their own. It goes below ours.
    if len(base_digests.intersection(their_digests)) <= len(base_digests) / 5:
        return [*ours, "", *theirs] if theirs else ours

    # For each line of the base: its index in ours if we left it unchanged, and the index in ours that follows it.
    kept, after = {}, {-1: 0}
    for kind, start, end, new_start, new_end in _diff(base, list(map(card_text.digest, ours))):
        for line in range(start, end):
            if kind == "equal":
                kept[line] = new_start + line - start
            after[line] = kept[line] + 1 if line in kept else new_end

    # Replay their edits on our lines, except where we changed the same lines.
    their_layout, our_layout = card_layout.Layout(theirs), card_layout.Layout(ours)
    dropped: set[int] = set()
    inserted: dict[int, list[str]] = defaultdict(list)
    for kind, start, end, their_start, their_end in _diff(base, their_digests):
        if kind == "equal":
            continue
        text = theirs[their_start:their_end]
        if any(text) and any(line not in kept and base[line] != blank for line in range(start, end)):
            conflicts.append(f"the edited line {next(filter(None, text))[:60]!r}")
        elif kind == "insert":
            index, text = card_layout.place(their_layout, their_start, their_end, our_layout, after[end - 1])
            inserted[index] += text
        else:
            found = [kept[line] for line in range(start, end) if line in kept]
            is_whole = len(found) == end - start == found[-1] - found[0] + 1 if found else False
            dropped.update(found if text else card_layout.removable(our_layout, found, is_whole=is_whole))
            inserted[after[end - 1]] += text
    merged = []
    for index in range(len(ours) + 1):
        merged += inserted[index] + ([] if index in dropped else ours[index : index + 1])
    return merged


def _diff(old: list[str], new: list[str]) -> Any:
    """Return difflib's opcodes for turning `old` into `new`."""
    return SequenceMatcher(None, old, new, autojunk=False).get_opcodes()

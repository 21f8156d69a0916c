"""Keeps maintainers' edits whole when the card around them is laid out anew.

A diff of lines pairs blank lines, fences and tables' rules by chance once sections have moved. Left to it, an added
paragraph could land within a snippet, and a removed section could take lines out of another.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from pipeline.release import card_text

_CONTEXT = 2  # lines on each side, of which at most one is blank


class Layout:
    """The lines of a card's body, with its code blocks and headings."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self.in_code = card_text.in_code([*lines, ""])
        found = ((n, re.fullmatch(r"#{2,} +(.*)", line.rstrip())) for n, line in enumerate(lines))
        self.headings = {n: heading[1] for n, heading in found if heading and not self.in_code[n]}

    def is_gap(self, index: int) -> bool:
        """Return whether the place before this line lies between two blocks."""
        at_an_end = index in (0, len(self.lines))
        return not self.in_code[index] and (at_an_end or not (self.lines[index - 1] and self.lines[index]))

    def title_above(self, index: int) -> str | None:
        """Return the title of the section that the place before this line belongs to. The opening has none."""
        return next((title for n, title in reversed(self.headings.items()) if n < index), None)

    def next_heading(self, index: int) -> int:
        """Return the index of the first heading from this line on, or else the card's end."""
        return next((n for n in self.headings if n >= index), len(self.lines))

    def find(self, title: str | None) -> int | None:
        """Return the index of the heading with this title."""
        return next((n for n, other in self.headings.items() if other == title), None)

    def blocks(self) -> Iterator[range]:
        """Yield each paragraph, table and snippet, with the blank line after it."""
        starts = [n for n, line in enumerate(self.lines) if line and self.is_gap(n)]
        return (range(*ends) for ends in pairwise([*starts, len(self.lines)]))


def removable(ours: Layout, lines: list[int], *, is_whole: bool) -> list[int]:
    """Return which of our `lines` to drop for a passage that they removed. `is_whole` if we left all of it in place."""
    if is_whole:
        return lines
    found = set(lines)
    blocks = (block for block in ours.blocks() if all(n in found for n in block if ours.lines[n]))
    whole = {n for block in blocks if not ours.lines[block[0]].startswith("<") for n in block}
    # A heading stays for as long as any of its section does.
    needed = {n for n in whole & ours.headings.keys() if not whole.issuperset(range(n, ours.next_heading(n + 1)))}
    return sorted(whole - needed - {n + 1 for n in needed})


def place(theirs: Layout, start: int, end: int, ours: Layout, proposed: int) -> tuple[int, list[str]]:
    """Return where in our card their added lines go, and those lines. A diff has `proposed` a place."""
    lines, unmoved = theirs.lines, (proposed, theirs.lines[start:end])
    around = lines[:start][-_CONTEXT:], lines[end:][:_CONTEXT]
    if around == (ours.lines[:proposed][-_CONTEXT:], ours.lines[proposed:][:_CONTEXT]):
        return unmoved
    # An added snippet ends as the one above it does, so the diff may have cut it out some lines too early.
    while not theirs.is_gap(start) and end < len(lines) and lines[start] == lines[end]:
        start, end = start + 1, end + 1
    text = lines[start:end]
    if end == len(lines):
        needs_gap = text[0] and (theirs.is_gap(start) or ours.lines[-1].startswith("<"))
        return len(ours.lines), ["", *text] if needs_gap else text
    if not (theirs.is_gap(start) and theirs.is_gap(end) and any(text)):
        return unmoved

    title, is_section = theirs.title_above(start), not any(lines[start : theirs.next_heading(start)])
    ends_a_section = not any(ours.lines[proposed : ours.next_heading(proposed)])
    fits = text == unmoved[1] and ours.is_gap(proposed) and (ends_a_section or not is_section)
    if fits and ours.title_above(proposed) == title:
        return unmoved
    index = ours.find(theirs.headings.get(theirs.next_heading(end))) if is_section else None
    if index is None:
        heading = ours.find(title) if title else -1
        index = len(ours.lines) if heading is None else ours.next_heading(heading + 1)
    text = "\n".join(text).strip("\n").split("\n")
    return index, ["", *text] if index == len(ours.lines) else [*text, ""]

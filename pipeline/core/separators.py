"""Find the character that separates the cells of a table."""

import re
from collections.abc import Iterable


def is_hint(line: str) -> bool:
    """Return whether a line is Excel's `sep=;`, which is no row of the table."""
    return bool(re.fullmatch(r'"?sep=."?', line.strip()))


def ranked(lines: Iterable[str]) -> list[str]:
    """Return the usual separators, starting with the one that the most lines have outside quotes."""
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    counts = {mark: sum(mark in line for line in unquoted) for mark in "\t;|,"}
    # If no line has any separator, the comma wins. In any other tie, the first does.
    return sorted(counts, key=lambda mark: (counts[mark], mark == "," and not counts[mark]), reverse=True)

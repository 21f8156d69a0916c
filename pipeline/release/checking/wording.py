"""Quote a repo's own text in a message, at a bounded length."""

from collections.abc import Collection

_SHOWN = 5


def some(names: Collection[str]) -> str:
    """Return the first few names in order, and the number of the others."""
    shown = ", ".join(name[:100] for name in sorted(names)[:_SHOWN])
    return shown if len(names) <= _SHOWN else f"{shown} and {len(names) - _SHOWN:,} more"


def quoted(line: str) -> str:
    """Return the start of a line, in quotes."""
    line = line.strip()
    return repr(line if len(line) <= 100 else f"{line[:100]}...")


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 line" or "2 lines"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

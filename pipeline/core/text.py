"""Compare, sort and escape a user's text."""

import re
import unicodedata


def escape_formula(cell: str) -> str:
    """Return a CSV cell with an apostrophe in front if a spreadsheet would otherwise run it as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def natural_key(name: str) -> list[int | str]:
    """Return the sort key that ignores case and compares numbers by value, as timm sorts class folders."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]


def composed(name: str) -> str:
    """Return a name with each accent joined to its letter. macOS stores the two apart in file names."""
    return unicodedata.normalize("NFC", name)


def plain(name: str) -> str:
    """Return a name in a form for comparison: in lower case, with single spaces and without a trailing synset."""
    return re.sub(r"[\s_-]+", " ", re.sub(r" \(n[0-9]{8}\)$", "", composed(name))).strip().casefold()


def first_name(name: str) -> str:
    """Return the first of a name's comma-separated synonyms, normalised by `plain`."""
    return plain(name.partition(",")[0])


def printable_path(name: str) -> str:
    """Return a file name in which each byte that is not UTF-8 is written as an escape, such as `caf\\xe9.jpg`."""
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="backslashreplace")

"""Parse text with one class per line, which may have an index before or after its name."""

import re
from contextlib import suppress

from pipeline.sources.label_forms.readings import NAMES_TITLE, Readings, in_order, with_synset

_WHOLE = "with each whole line as a name"
_SYNSET = r"(?P<synset>n[0-9]{8}[\s,:;]+)?"
_MARK = r"(?P<mark> ?(?:[:,;|\t]|=>?|->) *| - |{} +)"
_INDEX_FIRST = re.compile(_SYNSET + r"[\[(]?(?P<index>[0-9]{1,18})" + _MARK.format(r"[.)\]]?") + r"(?P<name>.+)")
_INDEX_LAST = re.compile(_SYNSET + r"(?P<name>.{1,500}?)" + _MARK.format("") + r"(?P<index>[0-9]{1,18})[,;]?")
_QUOTED = re.compile(r"""(["'])(.+)\1,?""")
_BULLET = re.compile(r"[-*•] +(.+)")
_CLASS_COUNT = re.compile(r"(nc|classes|num_classes) *[:=] *[0-9]+")
_IMAGENET_CLASSES = 1000


def read(lines: list[str]) -> Readings:
    """Return the readings of lines, of which the first few may be a title."""
    titled = next((n for n, line in enumerate(lines[:3], 1) if NAMES_TITLE.fullmatch(line.rstrip(": "))), 0)
    if not titled and lines and lines[0].endswith(":") and not any(line.endswith(":") for line in lines[1:]):
        titled = 1 if lines[0] != ":" else 0
    if lines[:1] == ["0"] and not any(map(str.isdecimal, lines[1:])):  # pandas' title for a column without a name
        titled = 1
    if not titled or titled == len(lines):
        return _without_title(lines)
    below = _without_title(lines[titled:])
    # A single word such as "label" can be a class too, and then the head's size decides.
    if not re.fullmatch(r"[A-Za-z][a-z]+|[A-Z]+|0", lines[titled - 1]) or _WHOLE not in below:
        return below
    return {_WHOLE: _plain(lines)} | {f"below {lines[titled - 1]!r}, {how}": names for how, names in below.items()}


def _without_title(lines: list[str]) -> Readings:
    """Return the readings of lines that have no usual title. Any text above numbered lines may still be one."""
    for pattern in (_INDEX_FIRST, _INDEX_LAST):
        matches = list(map(pattern.fullmatch, lines))
        start = next((n for n, found in enumerate(matches[:4]) if found), 0)
        numbered = list(filter(None, matches))
        if numbered and not start and len(numbered) == len(lines):
            found = _numbered(numbered, lines)
            if list(found) != [_WHOLE]:
                return found
        elif start and len(numbered) == len(lines) - start > 1:
            with suppress(ValueError):
                if _WHOLE not in (found := _numbered(numbered, lines[start:])):
                    # Above the index 1, a line may be the class 0.
                    has_zero = any(int(line["index"]) == 0 for line in numbered)
                    return found if has_zero else found | {_WHOLE: _plain(lines)}
    if any(map(_CLASS_COUNT.fullmatch, lines)):
        raise ValueError("it holds a dataset's settings, and no list of names")
    return {_WHOLE: _plain(lines)}


def _numbered(found: list[re.Match[str]], lines: list[str]) -> Readings:
    """Return the readings of lines that all have a number, which is an index or else part of the name."""
    indices, names = [int(line["index"]) for line in found], _plain([line["name"].strip() for line in found])
    whole, doubtful = {_WHOLE: _plain(lines)}, False
    if all(not line["mark"].strip(" ") and not line["synset"] for line in found):
        stems = {name.casefold().removesuffix("s") for name in names}
        if len(stems) == 1 or min(indices) > 1:  # "1 star" and "2 stars", or "3 wheeler" and "4 by 4"
            return whole
        counts = all(name.endswith("s") == (index != 1) for index, name in zip(indices, names, strict=True))
        doubtful = counts or len(stems) < 0.8 * len(names) or any(re.match("(or|to|and) ", name) for name in names)
    elif min(indices) > 1 and found[0].re is _INDEX_LAST:
        return whole
    synsets = [line["synset"] or "" for line in found]
    names = [with_synset(synset + name) for synset, name in zip(synsets, names, strict=True)]
    try:
        readings = {"with each line's number as its index": in_order(indices, names)}
    except ValueError:
        if doubtful or (found[0].re is _INDEX_LAST and min(indices) and max(indices) > 2 * len(indices)):
            return whole
        raise
    if all(synsets) and len(names) >= _IMAGENET_CLASSES:  # ImageNet's own numbers are not those that most trainers use
        readings["in the order of the synsets"] = [name for _, name in sorted(zip(synsets, names, strict=True))]
    return readings | whole if doubtful else readings


def _plain(names: list[str]) -> list[str]:
    """Return the names without the bullets or the quotes that all of them have."""
    for pattern in (_BULLET, _QUOTED):
        if len(found := list(filter(None, map(pattern.fullmatch, names)))) == len(names):
            names = [match.groups()[-1] for match in found]
    return list(map(with_synset, names))

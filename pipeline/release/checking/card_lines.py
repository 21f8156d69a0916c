"""Compare a card's text with its outline and with the score in `release.json`, whatever the card's layout.

The outline shows which lines were added, rewritten or removed. A forger can write a new outline, so the score is also
looked for in the text itself.
"""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from pipeline.core.filenames import MANIFEST
from pipeline.release import card_text
from pipeline.release.checking.card_metadata import metrics_of
from pipeline.release.checking.wording import counted, quoted
from pipeline.release.schema import Manifest

# A number that stands alone, unlike those in top-1, fp32, ImageNet-1k or an address.
_NUMBER = re.compile(r"(?<![\w.,/=#-])(?>\d+(?:[.,]\d+)*(?:e[+-]?\d+)?)(?![\w/-])")
_PERCENTAGE = re.compile(r"(?<![\d.])(\d++(?:\.\d++)?) ?%(?! (?:confidence )?interval)")
_INTERVAL = re.compile(r"(?<![\d.])[\d.]++%? to [\d.]++%")
_OUT_OF = re.compile(r"\d of (\d+(?:,\d{3})*)")
_COMMENT = re.compile(r"^ {0,3}<!--.*?(?:-->|\Z)", re.DOTALL | re.MULTILINE)
_CONFIDENCE = 95


class _Edits(NamedTuple):
    added: list[str]
    rewritten: list[str]  # as they are now
    rewritten_code: list[str]
    removed: int


class _Figures:
    """The figures of the recorded score, and whether a line states them faithfully."""

    def __init__(self, manifest: Manifest) -> None:
        score, metrics = manifest.evaluate, metrics_of(manifest)
        self._dataset = score.dataset if score else None
        self._images = {str(score.images), f"{score.images:,}"} if score else set()
        # Each metric by the word that starts its title, such as "top-1" or "mAP".
        self._values = {one.title.split()[0]: score.metrics[name] for name, one in metrics.items()} if score else {}
        self._of_the_score: set[float] = {_CONFIDENCE}
        if score:
            estimates = [(score.metrics[name], score.intervals.get(name)) for name in metrics]
            self._of_the_score |= {*_numbers_in([estimates, score.images, score.available])}
            self._of_the_score |= {*_numbers_in([score.top1_correct, score.top5_correct, score.classes])}
        self._recorded = {f"{value:.1f}" for value in _numbers_in(manifest.model_dump(exclude={"files"}))}

    def is_restated_in(self, line: str) -> bool:
        """Return whether every number in the line is one of the score's, and none is given to the wrong metric."""
        known = all(any(_shows(text, value) for value in self._of_the_score) for text in _NUMBER.findall(line))
        return known and not self.is_misstated_in(line)

    def is_misstated_in(self, line: str) -> bool:
        """Return whether the line names one of the metrics, and gives percentages of which none is its value."""
        shown, named = _PERCENTAGE.findall(line), self._named_in(line)
        return bool(shown and named) and not any(_shows(text, value) for text in shown for value in named)

    def is_contradicted_by(self, line: str) -> bool:
        """Return whether the line is about the scored photos, and has only percentages that nothing records."""
        shown = _PERCENTAGE.findall(_INTERVAL.sub("", line))
        if not shown or self._images.isdisjoint(_NUMBER.findall(line)):
            return False
        # Their number alone would not do, since maintainers may have scored 1,000 photos of their own.
        is_counted = self._named_in(line) and not self._images.isdisjoint(_OUT_OF.findall(line))
        is_about_them = is_counted or (self._dataset and self._dataset in line.replace("\\", ""))
        return bool(is_about_them) and not any(f"{float(text):.1f}" in self._recorded for text in shown)

    def _named_in(self, line: str) -> list[float]:
        words = set(re.findall(r"[\w-]+", line.lower()))
        return [value for word, value in self._values.items() if word.lower() in words]


def compare(lines: list[str], outline: list[str], manifest: Manifest) -> tuple[list[str], list[str]]:
    """Return the changed claims, and notes on other edits. `outline` has a digest of each line as it was released."""
    edits, figures = _edits(lines, outline), _Figures(manifest)
    visible = _COMMENT.sub("", "\n".join(lines))

    # The outline does not hold a line's text, so only the score's own figures can be shown to be what they were.
    changed = [line for line in edits.rewritten if not figures.is_restated_in(line)]
    changed += filter(figures.is_misstated_in, edits.rewritten_code)
    # A claim may have been removed or hidden in one place, and written anew in another.
    if edits.removed or any("<!--" in line for line in edits.added):
        changed += filter(figures.is_misstated_in, edits.added)
    changed += filter(figures.is_contradicted_by, visible.split("\n"))
    faults = [f"{MANIFEST} does not back the figures in {quoted(line)}" for line in dict.fromkeys(changed)]

    failed = set(changed)
    added, rewritten = ([line for line in some if line not in failed] for some in (edits.added, edits.rewritten))
    notes = [
        f"{what} {counted(len(some), 'line')}{about}, such as {quoted(some[0])}"
        for what, some, about in (
            ("maintainers added", added, ""),
            ("they gave figures of their own in", list(filter(_PERCENTAGE.search, added)), ", which were not checked"),
            ("maintainers reworded", rewritten, ""),
            ("maintainers changed", edits.rewritten_code, " of code, which you should read before you run it"),
        )
        if some
    ]
    if score := manifest.evaluate:
        name, value = next(iter(score.metrics.items()))
        if not any(_shows(text, value) for text in _PERCENTAGE.findall(visible)):
            # A recipe's own template is free to leave the score out.
            settings = manifest.recipe.get("card")
            is_free = isinstance(settings, dict) and settings.get("template")
            (notes if is_free else faults).append(f"its text does not give the {name[:100]} of {value:.1f}%")
    if edits.removed:
        notes.append(f"maintainers removed {counted(edits.removed, 'line')}")
    return faults, notes


def _edits(lines: list[str], outline: list[str]) -> _Edits:
    """Return how the lines differ from the outline. Blank lines and lines that only moved do not count."""
    blank, lines = card_text.digest(""), [line for line in lines if line.strip()]
    is_code = card_text.in_code(lines)
    before, now = [digest for digest in outline if digest != blank], list(map(card_text.digest, lines))
    known, kept = set(before), set(now)

    added, rewritten, code, removed = list[str](), list[str](), list[str](), 0
    for _, start, end, new_start, new_end in SequenceMatcher(None, before, now).get_opcodes():
        gone = sum(digest not in kept for digest in before[start:end])
        new = [number for number in range(new_start, new_end) if now[number] not in known]
        removed += max(0, gone - len(new))
        for number in new:
            (added if not gone else code if is_code[number] else rewritten).append(lines[number])
    return _Edits(added, rewritten, code, removed)


def _shows(text: str, value: float) -> bool:
    """Return whether `text` is the value, rounded to as many decimals as the text has."""
    text = text.replace(",", "")
    return text == f"{value:.{min(len(text.partition('.')[2]), 20)}f}"


def _numbers_in(value: Any) -> Iterator[float]:
    """Yield every number in nested dicts and lists that could be a figure on a card."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _numbers_in(item)
    elif isinstance(value, int | float) and abs(value) < 1e18:
        yield value

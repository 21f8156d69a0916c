"""Judge two models by their answers for the same photos, and find the classes and photos in which they differ."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from pipeline.core.text import plain
from pipeline.evaluation.comparison.records import SIGNIFICANCE, ClassChange, Confusion, Paired, PhotoChange, Verdict
from pipeline.evaluation.comparison.tables import Row
from pipeline.tasks.base import Task
from pipeline.tasks.records import NO_OUTPUT, Answer, Difference
from pipeline.tasks.shared import binomial

type Names = Mapping[int, str]


class Pairing:
    """This holds the rows of A and B for each shared photo, and the names of each model's classes by their numbers."""

    def __init__(self, task: type[Task], pairs: Sequence[tuple[Row, Row]], names: tuple[Names, Names]) -> None:
        self._task, self._pairs = task, pairs
        self._answers = [a.answer for a, _ in pairs], [b.answer for _, b in pairs]
        self._names = _in_one_spelling(self._answers, names)
        failed_by_a, failed_by_b = map(task.failed_classes, self._answers)
        self._failed = list(zip(failed_by_a, failed_by_b, strict=True))

    def summary(self) -> Paired | None:
        """Return the difference, the test and the verdict, or None if the photos allow no metric."""
        # Of two subsets with one seed, the smaller lies within the larger, and its photos weigh more.
        weights = [max(a.weight, b.weight) for a, b in self._pairs]
        if not (weights and (difference := self._task.difference(*self._answers, weights))):
            return None
        gained = [weight for weight, (a, b) in zip(weights, self._failed, strict=True) if len(b) < len(a)]
        lost = [weight for weight, (a, b) in zip(weights, self._failed, strict=True) if len(b) > len(a)]
        p_value = binomial.weighted_sign_test(gained, lost)
        verdict, decided_by = _verdict(p_value, sum(gained) - sum(lost), difference)
        return Paired(
            images=len(weights),
            metric=difference.metric,
            metric_title=difference.title,
            values=(difference.first, difference.second),
            difference=round(difference.second - difference.first, 3),
            interval=difference.interval,
            better=len(gained),
            worse=len(lost),
            weighted=min(weights) != max(weights),
            p_value=p_value,
            verdict=verdict,
            decided_by=decided_by,
            classes=self._classes(),
        )

    def photos(self) -> list[PhotoChange]:
        """Return the photos that got worse, and then those that got better. The gravest of each kind come first."""
        found = []
        for (a, b), (failed_by_a, failed_by_b) in zip(self._pairs, self._failed, strict=True):
            if gain := len(failed_by_a) - len(failed_by_b):
                photo = PhotoChange(
                    photo=b.photo,
                    sha256=b.sha256,
                    change="better" if gain > 0 else "worse",
                    classes=self._named(1, b.answer.truth),
                    a=self._named(0, a.answer.given),
                    b=self._named(1, b.answer.given),
                )
                mistaken = a if gain > 0 else b
                found.append(((gain > 0, -abs(gain), -mistaken.answer.confidence, b.photo), photo))
        return [photo for _, photo in sorted(found, key=lambda entry: entry[0])]

    def confusions(self) -> list[Confusion]:
        """Return each kind of mistake that either model makes. The one that B adds most often comes first."""
        a, b = (Counter(self._mistakes(side)) for side in (0, 1))
        kinds = sorted(a | b, key=lambda kind: (a[kind] - b[kind], -b[kind], str(kind)))
        return [Confusion(name=name, taken_for=other, a=a[name, other], b=b[name, other]) for name, other in kinds]

    def _mistakes(self, side: int) -> Iterable[tuple[str | None, str | None]]:
        """Yield the right class and the answer for each mistake of one model."""
        for answer, failed in zip(self._answers[side], self._failed, strict=True):
            for name in self._named(side, failed[side] & answer.truth):
                yield name, None if self._task.independent else ", ".join(self._named(side, answer.given))
            yield from ((None, name) for name in self._named(side, failed[side] - answer.truth))

    def _classes(self) -> tuple[ClassChange, ...]:
        sizes = Counter(name for answer in self._answers[1] for name in self._named(1, answer.truth))
        better, worse = Counter[str](), Counter[str]()
        for failed_by_a, failed_by_b in self._failed:
            a, b = set(self._named(0, failed_by_a)), set(self._named(1, failed_by_b))
            better.update(a - b)
            worse.update(b - a)
        changed = sorted((better | worse).keys() & sizes, key=lambda name: (better[name] - worse[name], name))
        return tuple(
            ClassChange(name=name, images=sizes[name], better=better[name], worse=worse[name]) for name in changed
        )

    def _named(self, side: int, numbers: Iterable[int]) -> tuple[str, ...]:
        return tuple(sorted(_name(self._names[side], number) for number in numbers))


def _name(names: Names, number: int) -> str:
    return names.get(number, "a class that the model lacks" if number == NO_OUTPUT else f"class {number}")


def _in_one_spelling(answers: tuple[list[Answer], list[Answer]], names: tuple[Names, Names]) -> tuple[Names, Names]:
    """Return both models' names, with B's spelling for each class that A has too.

    The dataset's classes were matched to each model by name, so two outputs that are right for the same photos are the
    same class, however they are spelled and ordered.
    """
    spellings = {plain(name): name for name in names[1].values()}
    renamed = {number: spellings.get(plain(name), name) for number, name in names[0].items()}
    of_b = _classes_by_photos(answers[1], names[1])
    for photos, numbers in _classes_by_photos(answers[0], names[0]).items():
        renamed |= {a: _name(names[1], b) for a, b in zip(numbers, of_b.get(photos, ()), strict=False)}
    return renamed, names[1]


def _classes_by_photos(answers: Sequence[Answer], names: Names) -> dict[tuple[int, ...], list[int]]:
    """Group a model's classes by the photos that have them. Those with the very same photos are sorted by name."""
    photos = defaultdict(list)
    for place, answer in enumerate(answers):
        for number in answer.truth:
            photos[number].append(place)
    groups = defaultdict(list)
    for number in sorted(photos, key=lambda number: plain(_name(names, number))):
        groups[tuple(photos[number])].append(number)
    return groups


def _verdict(p_value: float, gain: float, difference: Difference) -> tuple[Verdict, Literal["test", "interval"] | None]:
    """Return the verdict, and what decided it.

    A ranking can fall apart while hardly an answer changes, as when positives are rare. So a metric that does not count
    right answers has a say too, and significant harm by either measure outweighs a gain by the other.
    """
    if difference.dependent and difference.interval[0] <= 0 <= difference.interval[1]:
        return "same", None
    low, high = (0.0, 0.0) if difference.counts_photos else difference.interval
    if p_value < SIGNIFICANCE and gain < 0:
        return "worse", "test"
    if high < 0:
        return "worse", "interval"
    if p_value < SIGNIFICANCE:
        return "better", "test"
    return ("better", "interval") if low > 0 else ("same", None)

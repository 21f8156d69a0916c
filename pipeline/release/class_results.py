"""Count a model's right and wrong answers for each of its own classes, for its card."""

from collections import Counter
from typing import TYPE_CHECKING

from pipeline.core.records import Record
from pipeline.tasks.base import Labels, Task
from pipeline.tasks.records import NO_OUTPUT, Outcomes
from pipeline.tasks.shared import wilson

if TYPE_CHECKING:
    from numpy import ndarray

MAX_CLASSES = 1000  # A card lists no more.
MAX_IN_TABLE = 12  # A larger confusion matrix is a picture.


class ClassResult(Record):
    """The counts of one class. The class has `photos`, and `correct` of them were given it."""

    photos: int
    correct: int
    wrongly_given: int  # to photos that do not have it
    precision: float | None  # in percent, for the whole split; None if it was never given

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of its recall, in percent."""
        return wilson.interval(self.correct, self.photos)


class ClassResults(Record):
    """The results of each class, in the order of `names_of`."""

    classes: tuple[ClassResult, ...]
    confusions: tuple[tuple[int, int, int], ...]  # a class, the one that it was taken for, and how often; most first

    def matrix(self) -> list[list[int]]:
        """Return the number of photos of each class (row) that got each answer (column)."""
        rows = [[0] * len(self.classes) for _ in self.classes]
        right = ((index, index, result.correct) for index, result in enumerate(self.classes))
        for truth, answer, count in (*right, *self.confusions):
            rows[truth][answer] = count
        return rows

    def mistaken_for(self, index: int) -> int | None:
        """Return the most frequent wrong answer for a class, if there was any."""
        return next((answer for truth, answer, _ in self.confusions if truth == index), None)


def names_of(labels: Labels) -> tuple[str, ...]:
    """Return the names of a model's own classes. A single output has two, the negative one first."""
    return (f"not {labels.names[0]}", *labels.names) if len(labels.names) == 1 else labels.names


def has_picture(task: Task) -> bool:
    """Return whether a score of this model comes with a picture of its confusion matrix."""
    return not task.independent and MAX_IN_TABLE < len(task.labels.names) <= MAX_CLASSES


def count(task: Task, outcomes: Outcomes) -> ClassResults | None:
    """Return the results, or None unless the model has classes of its own and few enough to list."""
    if not 0 < len(names := names_of(task.labels)) <= MAX_CLASSES:
        return None
    answers, truths, weights = task.decisions(outcomes).astype(int), outcomes.truths, outcomes.weights
    if truths.ndim > 1:  # Each label is a question of its own, unless the dataset lacks it.
        columns = zip(truths.T, answers.T, strict=True)
        results = (_result(has == 1, (given == 1) & (has != NO_OUTPUT), weights) for has, given in columns)
        return ClassResults(classes=tuple(results), confusions=())
    pairs = Counter(zip(truths.tolist(), answers.tolist(), strict=True))
    wrong = [(truth, answer, n) for (truth, answer), n in pairs.items() if truth not in (answer, NO_OUTPUT)]
    return ClassResults(
        classes=tuple(_result(truths == index, answers == index, weights) for index in range(len(names))),
        confusions=tuple(sorted(wrong, key=lambda confusion: (-confusion[2], confusion))),
    )


def _result(has: ndarray, given: ndarray, weights: ndarray) -> ClassResult:
    return ClassResult(
        photos=int(has.sum()),
        correct=int((has & given).sum()),
        wrongly_given=int((given & ~has).sum()),
        precision=float(100 * weights[has & given].sum() / weights[given].sum()) if given.any() else None,
    )

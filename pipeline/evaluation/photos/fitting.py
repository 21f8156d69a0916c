"""Settle how a dataset's labels are read, where only the model's classes can tell."""

from collections.abc import Callable, Sequence
from itertools import chain, groupby
from pathlib import Path

from pipeline.core.cache import Cache
from pipeline.core.records import Record
from pipeline.core.text import first_name, plain
from pipeline.evaluation.photos.records import Dataset, Label, Reading, parse_label
from pipeline.tasks.base import Labels


class _Names(Record):
    names: tuple[str, ...]


def for_model(dataset: Dataset, head: Labels, cache: Cache) -> Dataset:
    """Return the dataset with the one reading whose labels the model knows best, or else with the likeliest.

    A later column wins only if the model knows at most half the labels of each earlier one, so that a mistyped label
    is reported, and does not switch the column.
    """
    if len(dataset.readings) < 2:
        return dataset
    is_known = _recogniser(_class_names(head, cache), by_index=bool(dataset.label_set))

    def rank(reading: Reading) -> tuple[float, bool, bool]:
        # If the model has "ski", "mask" and "ski mask", that cell is one name, unless its classes are independent.
        is_whole = not reading.multi_label and "" not in reading.labels
        return _share(reading, is_known), reading.multi_label and bool(head.independent), is_whole

    best = [max(group, key=rank) for _, group in groupby(dataset.readings, lambda reading: reading.source)]
    fitting = [reading for reading in best if _share(reading, is_known) > 0.5]
    settled = dataset.read_as(fitting[0] if fitting else dataset.readings[0])
    return settled.model_copy(update={"doubt": None}) if len(fitting) == 1 else settled


def _class_names(head: Labels, cache: Cache) -> Sequence[str]:
    """Return the model's class names. Those of a label set are cached, since looking them up imports torch."""

    def look_up(work: Path) -> _Names:
        from pipeline.models import labels

        described = labels.classes(head.label_set or "")
        return _Names(names=(*described, *described.values()))

    return cache.step("class names", head.label_set, _Names, look_up).names if head.label_set else head.names


def _recogniser(names: Sequence[str], *, by_index: bool) -> Callable[[Label], bool]:
    """Return a function that says whether a label may be one of these classes. `by_index` accepts every number."""
    known = {spelling for name in names for spelling in (parse_label(name), plain(name), first_name(name))}
    return lambda label: label in known or (by_index if isinstance(label, int) else plain(label) in known)


def _share(reading: Reading, is_known: Callable[[Label], bool]) -> float:
    """Return the share of a reading's distinct labels that are known."""
    entries = set(tuple(map(parse_label, reading.class_names)) or reading.labels)
    labels = set(chain.from_iterable(entry if isinstance(entry, tuple) else (entry,) for entry in entries)) - {""}
    return sum(map(is_known, labels)) / max(len(labels), 1)

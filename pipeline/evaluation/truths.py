"""Turn the photos' labels into the right answers for a model's head."""

from collections.abc import Sequence

import numpy as np

from pipeline.core.errors import InputError
from pipeline.evaluation import classes
from pipeline.evaluation.classes import Match
from pipeline.evaluation.photos.records import Label, Photo
from pipeline.evaluation.records import Sample
from pipeline.models import labels
from pipeline.tasks.base import Labels
from pipeline.tasks.records import NO_OUTPUT


def match(sample: Sample, head: Labels) -> Match:
    """Match every class of the sample to one of the head's. Those of a single output are 0 and 1."""
    if head.outputs > 1:
        return classes.match(sample, head.names or labels.names_of(head), head.label_set)
    names = head.names if head.negative else (f"not {head.names[0]}", *head.names)
    try:
        return classes.match(sample, names, None)
    except InputError:
        if not (outputs := _as_yes_and_no(sample, head)):
            raise
    return Match(outputs, {label: names[output] for label, output in outputs.items()}, "name", {})


def numbered(photos: Sequence[Photo], hashes: Sequence[str]) -> Match:
    """Number the classes for a model that needs no names, since the names may be private and would be published."""
    in_order = dict.fromkeys(photo.labels[0] for _, photo in sorted(zip(hashes, photos, strict=True)))
    numbers = {label: number for number, label in enumerate(in_order)}
    return Match(numbers, {label: str(number) for label, number in numbers.items()}, "name", {})


def of(photos: Sequence[Photo], found: Match, outputs: int) -> np.ndarray:
    """Return each photo's right class or, if photos have several labels, its row of 1, 0 and `NO_OUTPUT`."""
    if not isinstance(photos[0].label, tuple):
        return np.array([found.outputs[photo.labels[0]] for photo in photos])
    table = np.full((len(photos), outputs), NO_OUTPUT, np.int8)
    table[:, [output for output in found.outputs.values() if output != NO_OUTPUT]] = 0
    for row, photo in zip(table, photos, strict=True):
        row[[output for label in photo.labels if (output := found.outputs[label]) != NO_OUTPUT]] = 1
    return table


def _as_yes_and_no(sample: Sample, head: Labels) -> dict[Label, int] | None:
    """Return each class's 0 or 1 if the labels are those numbers, or are the head's only name and one other."""
    named = {
        label: sample.class_names[label] if isinstance(label, int) and label < len(sample.class_names) else str(label)
        for label in sample.labels
    }
    for no, yes in (("0", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive")):
        if {name.lower() for name in named.values()} <= {no, yes}:
            return {label: int(name.lower() == yes) for label, name in named.items()}
    outputs = {label: int(labels.same_class(name, head.names[-1])) for label, name in named.items()}
    return outputs if not head.negative and sorted(outputs.values()) == [0, 1] else None

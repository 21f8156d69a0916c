"""Match a dataset's classes to a model's outputs: by synset, else by name, and never by a bare index."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

from timm.data import infer_imagenet_subset

from pipeline.core.errors import InputError
from pipeline.core.text import composed, first_name, plain
from pipeline.evaluation.photos.layout import SHARDS, SYNSET
from pipeline.evaluation.photos.records import Label
from pipeline.evaluation.records import Sample
from pipeline.models import labels
from pipeline.tasks.records import NO_OUTPUT


@dataclass(frozen=True)
class Match:
    """A match says which output of the model stands for each class of the dataset."""

    outputs: dict[Label, int]  # each class's output index, or `NO_OUTPUT`
    keys: dict[Label, str]  # each class's synset, or else the model's name for it
    by: Literal["synset", "name"]
    missing: dict[str, str]  # synset to name, for the classes that the model has no output for


class _OutputsByName:
    """This finds the outputs that a class name can mean. A closer spelling rules out the looser ones."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names

    @cached_property
    def _outputs(self) -> dict[str, list[int]]:
        return _grouped((key, output) for output, name in enumerate(self._names) for key in self._keys(name))

    @staticmethod
    def _keys(name: str) -> list[str]:
        """Return the forms of a name, from the exact one to the loosest."""
        sign = "-" if name.endswith("-") else ""  # as in a grade or a blood group, where it separates no words
        loose = plain(name).lstrip("0") if name.isdecimal() else plain(name) + sign
        exact = composed(name)
        return [f"exact {exact}", f"any case {exact.casefold()}", f"loose {loose}", f"first {first_name(name)}{sign}"]

    def find(self, name: str) -> list[int]:
        """Return the outputs whose names are spelled most like `name`."""
        keys = self._keys(name)
        if "," in name:  # "apple, red" is not "apple, green"
            keys.pop()
        return next((self._outputs[key] for key in keys if key in self._outputs), [])


def match(sample: Sample, model_names: Sequence[str], label_set: str | None) -> Match:
    """Match every class of the sample to an output, and raise `InputError` if one is unknown or ambiguous."""
    model_synsets = list(labels.classes(label_set)) if label_set else _synsets(model_names)
    by_synset = _grouped((synset, output) for output, synset in enumerate(model_synsets) if synset)
    named = _names_and_synsets(sample)
    # A larger ImageNet head may lack an ImageNet-1k class. Any other unknown class means the wrong photos.
    optional_classes = labels.classes("imagenet-1k") if len(by_synset) > 1000 else {}
    is_imagenet = len(by_synset) > 900
    by_name = _OutputsByName(model_names)
    written = {name for name, _ in named.values() if not SYNSET.search(name)}
    in_full = any("," in name for name in written) and written <= set(model_names)

    outputs, keys, missing, unknown = {}, {}, {}, []
    for label, (name, synset) in named.items():
        # A synset guessed from a name is trusted only in an ImageNet head. Elsewhere, a jaguar may be a car.
        trusts_synset = is_imagenet or bool(SYNSET.search(name))
        same_synset = by_synset.get(synset or "", [])
        candidates = same_synset if trusts_synset and same_synset else by_name.find(name) or same_synset
        if is_imagenet and not (same_synset or in_full) and len(shared := _imagenet_names().get(plain(name), [])) > 1:
            # ImageNet's short names are in wide use, so "maillot" may as well mean "maillot, tank suit".
            meant = {output for other in shared for output in by_synset.get(other, [])}
            candidates = sorted(meant.union(candidates))
        if len(candidates) > 1:
            raise InputError(
                f"The class {name!r} of {sample.dataset.name} could be any of the model's "
                f"{', '.join(repr(model_names[output]) for output in candidates[:5])}.",
                "Put the synset in its name, as in crane (n02012849), or use the model's full name for it.",
            )
        if candidates:
            output = outputs[label] = candidates[0]
            keys[label] = (model_synsets[output] if trusts_synset else None) or model_names[output]
        elif synset and synset in optional_classes:
            outputs[label], keys[label], missing[synset] = NO_OUTPUT, synset, optional_classes[synset]
        else:
            unknown.append(name)
    if unknown:
        raise _mismatch_error(sample, unknown, model_names)
    # In a shard, a number may be an index as well as a name. It counts only where both mean the same output.
    is_unexplained = sample.dataset.kind in SHARDS and not (sample.dataset.label_set or sample.class_names)
    if is_unexplained and any(isinstance(label, int) and label != output for label, output in outputs.items()):
        raise _bare_indices_error(sample)
    by_synset_alone = all(SYNSET.search(name) for name, _ in named.values())
    return Match(outputs, keys, "synset" if by_synset_alone else "name", dict(sorted(missing.items())))


def _names_and_synsets(sample: Sample) -> dict[Label, tuple[str, str | None]]:
    """Return each label's name, and its synset if it has one."""
    dataset = sample.dataset
    indices = [label for label in sample.labels if isinstance(label, int)]
    names = list(labels.classes(dataset.label_set)) if dataset.label_set else sample.class_names
    if indices and names and max(indices) >= len(names):
        raise InputError(
            f"{dataset.name} has the label {max(indices)}, but only {len(names)} classes.",
            "Correct the labels, or --dataset-labels.",
        )
    others = [label for label in sample.labels if not names or isinstance(label, str)]
    named: dict[Label, tuple[str, str | None]] = dict(enumerate(zip(names, _synsets(names), strict=True)))
    named |= zip(others, zip(map(str, others), _synsets(list(map(str, others))), strict=True), strict=True)
    return {label: named[label] for label in sample.labels}


def _synsets(names: Sequence[str]) -> list[str | None]:
    """Return for each name the synset that it contains, else the one ImageNet class that it can mean, else None."""
    if len(names) == 1001:  # TensorFlow's heads start with a background class
        return [None, *_synsets(names[1:])]
    exact = _grouped((name, synset) for synset, name in labels.classes("imagenet-1k").items())
    # "maillot" can mean two classes, but only one if every name is ImageNet's full description.
    full = any("," in name for name in names) and all(name in exact for name in names)
    found: list[str | None] = []
    for name in names:
        candidates = SYNSET.findall(name) or (exact[name] if full else _imagenet_names().get(plain(name), []))
        found.append(candidates[0].lower() if len(candidates) == 1 else None)

    if label_set := infer_imagenet_subset({"num_classes": len(names)}):
        ordered = labels.classes(label_set)
        same = [labels.same_class(a, b) for a, b in zip(names, ordered.values(), strict=True)]
        if sum(same) >= 0.98 * len(names):  # in ImageNet's order, so the position tells the two cranes apart
            rows = zip(names, same, ordered, found, strict=True)
            return [
                by_name if by_name and (SYNSET.search(name) or not agrees) else by_position
                for name, agrees, by_position, by_name in rows
            ]
    return found


@cache
def _imagenet_names() -> dict[str, list[str]]:
    """Return the ImageNet-1k synsets that each spelling of a class name can mean."""
    return _grouped((key, synset) for synset, name in labels.classes("imagenet-1k").items() for key in _spellings(name))


def _spellings(name: str) -> set[str]:
    """Return the normalised forms that a class name is matched by: all of it, and its first synonym."""
    return {plain(name), first_name(name)}


def _grouped[T](pairs: Iterable[tuple[str, T]]) -> dict[str, list[T]]:
    """Group the values of (key, value) pairs by key."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return dict(groups)


def _bare_indices_error(sample: Sample) -> InputError:
    return InputError(
        f"The labels of {sample.dataset.name} are bare indices, and nothing says which classes they stand for.",
        "Name the classes by synset or name. If they are ImageNet's 0 to 999, give --dataset-labels imagenet-1k.",
    )


def _mismatch_error(sample: Sample, unknown: list[str], model_names: Sequence[str]) -> InputError:
    """Return the error for classes that match no output, with the likeliest cause and remedy."""
    if labels.are_placeholders(model_names):
        return InputError(
            "The model has no class names, so its outputs cannot be matched to the photos.",
            "If it has ImageNet's classes in their usual order, give --labels imagenet-1k.",
        )
    if all(name.isdecimal() for name in unknown):
        return _bare_indices_error(sample)
    known = sorted({key for name in model_names for key in _spellings(name)})
    nearest = [] if SYNSET.search(unknown[0]) else difflib.get_close_matches(plain(unknown[0]), known, n=1)
    return InputError(
        f"{len(unknown)} of the classes in {sample.dataset.name} are not among the model's {len(model_names):,}: "
        f"{', '.join(unknown[:5])}.",
        "Rename or remove them; no photo is skipped."
        + (f" For {unknown[0]}, the nearest is {nearest[0]}." if nearest else ""),
    )

"""Identify and name a model's classes.

In a label set such as ImageNet's, a class is identified by its WordNet synset. Names are only for display, and
ImageNet's are not unique.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from timm.data import ImageNetInfo, infer_imagenet_subset

from pipeline.core.errors import InputError
from pipeline.core.text import first_name
from pipeline.models.config_names import are_placeholders as are_placeholders
from pipeline.models.config_names import in_config as in_config
from pipeline.tasks.base import Labels


@cache
def classes(label_set: str) -> dict[str, str]:
    """Return ImageNet's description of each synset, in the order of the head's outputs."""
    return dict(ImageNetInfo(label_set).label_descriptions(as_dict=True))


def display_names(label_set: str) -> list[str]:
    """Return a distinct name for each class. A shared description gains its synset: `crane (n02012849)`."""
    described = classes(label_set)
    return distinct(list(described.values()), described)


def distinct(names: Sequence[str], suffixes: Iterable[object]) -> list[str]:
    """Return the names, with the corresponding suffix added in brackets to each one that occurs more than once."""
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} ({suffix})" for name, suffix in zip(names, suffixes, strict=True)]


def names_of(labels: Labels) -> list[str]:
    """Return each output's name as it is published, or an empty list if the classes are unknown."""
    return class_names(labels)[-labels.outputs :]


def class_names(labels: Labels) -> list[str]:
    """Return the distinct names of all classes, which include the negative one of a single output."""
    return display_names(labels.label_set) if labels.label_set else distinct(labels.names, range(len(labels.names)))


def fit(names: int, outputs: int) -> bool:
    """Return whether so many class names suit a head. One output tells two classes apart."""
    return names == outputs or (names, outputs) == (2, 1)


def placeholders(count: int) -> list[str]:
    """Return the names that Transformers gives to unnamed classes: `LABEL_0`, `LABEL_1` and so on."""
    return [f"LABEL_{index}" for index in range(count)]


def identify(outputs: int, names: Sequence[str], *, by_size: bool) -> Labels:
    """Return the labels of a head with these names, recognising an ImageNet label set where they spell one.

    With `by_size`, a head that has no names and the size of an ImageNet label set is taken for that set, as timm does.
    """
    label_set = infer_imagenet_subset({"num_classes": outputs})
    if not outputs or are_placeholders(names):
        return Labels(outputs=outputs, label_set=label_set if by_size and not names else None)
    if not fit(len(names), outputs):
        raise InputError(
            f"The model has {outputs:,} outputs, and its config has {len(names):,} classes.", "Correct its labels."
        )
    if label_set and all(
        name in (synset, description, f"{description} ({synset})")
        for name, (synset, description) in zip(names, classes(label_set).items(), strict=True)
    ):
        return Labels(outputs=outputs, label_set=label_set)
    return Labels(outputs=outputs, names=tuple(names))


def from_option(given: str | Sequence[str] | Mapping[str, Sequence[str]], outputs: int) -> Labels:
    """Return the labels that `--labels` gives: a label set's name, class names, or the readings of a file.

    Of a file's readings, exactly one must have a name for each output.
    """
    names = list(classes(given)) if isinstance(given, str) else given
    readings = names if isinstance(names, Mapping) else {"": names}
    size = max((len(names) for names in readings.values() if fit(len(names), outputs)), default=None)
    fitting = {how: names for how, names in readings.items() if len(names) == size}
    if len(fitting) > 1:
        raise _ambiguity(fitting)
    if not fitting:
        nearest = min(readings.values(), key=lambda names: abs(len(names) - outputs))
        raise InputError(
            f"The model has {outputs:,} outputs, and --labels has {len(nearest):,} classes.",
            "Give a file with a name for each output." if isinstance(given, str) else _size_remedy(nearest, outputs),
        )
    return identify(outputs, next(iter(fitting.values())), by_size=False)


def _ambiguity(readings: Mapping[str, Sequence[str]]) -> InputError:
    """Return the error for readings that all fit the head. It shows them from the first class on which they differ."""
    first = next((n for n, names in enumerate(zip(*readings.values(), strict=True)) if len(set(names)) > 1), 0)
    start = first if first > 2 else 0
    shown = (
        f"Read {how}, it gives {', '.join(f'{name!r:.40}' for name in names[start : start + 4])}"
        + (f" from output {start} on." if start else ".")
        for how, names in list(readings.items())[:3]
    )
    return InputError(
        f"The file of --labels fits the model in more than one way. {' '.join(shown)}",
        'Save the names as a JSON list in the order of the outputs, such as ["cat", "dog"], and give that file.',
    )


def _size_remedy(names: Sequence[str], outputs: int) -> str:
    """Return what to do about a list that is longer or shorter than the head."""
    if not outputs:
        return "Leave --labels out, since the model has no head."
    if outputs == 1:
        return "Give two names: the class of a low output, and then the class of a high one."
    if len(names) > outputs:
        title = f" If its first line, {names[0]!r:.60}, is a title, remove it." if len(names) - outputs < 4 else ""
        return f"Give only the classes that the model was trained on.{title}"
    return (
        "Give a file with a name for each output. Add any missing class, such as a background class, at its index. "
        f"If training left the last outputs unused, name them too, as in unused_{len(names)}."
    )


def same_class(a: str, b: str) -> bool:
    """Return whether two names can mean one class. Many repos cut ImageNet's names at the first comma."""
    return a == b or first_name(a) == first_name(b)

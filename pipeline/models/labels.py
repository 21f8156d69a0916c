"""Label sets. A class is its WordNet synset; names are for display, and ImageNet's are not unique."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

from timm.data import ImageNetInfo


@cache
def classes(label_set: str) -> dict[str, str]:
    """Synset to ImageNet's description, in the order of the head's outputs."""
    return dict(ImageNetInfo(label_set).label_descriptions(as_dict=True))


def display_names(label_set: str) -> list[str]:
    """One distinct name per class. A shared description gains its synset: `crane (n02012849)`."""
    described = classes(label_set)
    return distinct(list(described.values()), described)


def distinct(names: Sequence[str], marks: Iterable[object]) -> list[str]:
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} ({mark})" for name, mark in zip(names, marks, strict=True)]

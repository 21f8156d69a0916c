"""The formats that a release can be exported to. Each module here, apart from `base` and `records`, is one target.

It assigns that to `TARGET`. A cached run imports it too, so it imports its libraries only within its methods.
"""

from collections.abc import Iterable

from pipeline.core import registry
from pipeline.targets.base import Target


def named(name: str) -> Target:
    """Return the target that `--export NAME` stands for."""
    target: Target = registry.members("targets", "TARGET")[name]
    return target


def released(names: Iterable[str]) -> list[Target]:
    """Return the targets of a release that asks for these, with those that they bring, each after its base."""
    every = {brought for name in names for brought in (name, *named(name).brings)}
    return sorted(map(named, every), key=lambda target: (target.place, target.name))

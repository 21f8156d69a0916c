"""Finds the tasks, targets and source kinds. Each is one module, and its place in its package registers it."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any, Protocol

from pipeline.core import resources
from pipeline.core.errors import InputError

_SHARED_MODULES = ("__init__", "base", "records")


class _Ranked(Protocol):
    name: str
    rank: int


def names(package: str) -> list[str]:
    """Return the names of a package's members, without importing them. A file's `_` is a `-` in its name."""
    paths = resources.PACKAGE.joinpath(*package.split(".")).glob("[a-z]*.py")
    return sorted(path.stem.replace("_", "-") for path in paths if path.stem not in _SHARED_MODULES)


@cache
def members(package: str, variable: str) -> dict[str, Any]:
    """Import every member of a package, and return what each one assigns to `variable`, by its name."""
    modules = {name: import_module(f"pipeline.{package}.{name.replace('-', '_')}") for name in names(package)}
    return {name: getattr(module, variable) for name, module in modules.items()}


def most_specific[T: _Ranked](fitting: Sequence[T], subject: str) -> T:
    """Return the member of the highest rank. A tie is refused, so that the order of the files never decides."""
    best, *others = sorted(fitting, key=lambda member: -member.rank)
    if others and others[0].rank == best.rank:
        raise InputError(f"{subject} could be both {best.name} and {others[0].name}.", "Make it one or the other.")
    return best

"""What every kind of blend shares."""

from collections.abc import Mapping
from typing import Any, NoReturn

from pipeline.core.errors import InputError


def mix(a: Any, b: Any, alpha: float) -> Any:
    """Of NumPy arrays or tensors. The ends are not computed, since 0 times infinity is not 0."""
    if alpha in (0, 1):
        return heavier(a, b, alpha)
    mixed = alpha * a
    mixed += (1 - alpha) * b
    return mixed


def heavier[T](a: T, b: T, alpha: float) -> T:
    """The parent that gives all that cannot be mixed."""
    return a if alpha >= 0.5 else b


def refuse(difference: str) -> NoReturn:
    raise InputError(
        f"A blend of these two has no meaning: {difference}.",
        "Give two models of one architecture, with the same classes and in floating point.",
    )


def require_equal(a: Mapping[Any, Any], b: Mapping[Any, Any], what: str) -> None:
    """`what` has a `{}` for the key."""
    for key in {**a, **b}:
        if a.get(key) != b.get(key):
            ours, theirs = (f"{side[key]!r:.80}" if key in side else "absent" for side in (a, b))
            refuse(f"{what.replace('{}', str(key), 1)} is {ours} in A, and {theirs} in B")

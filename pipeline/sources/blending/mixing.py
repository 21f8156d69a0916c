"""Provide the arithmetic and the refusals that every kind of blend shares."""

from collections.abc import Mapping
from typing import Any, NoReturn

from pipeline.core.errors import InputError


def mix(a: Any, b: Any, alpha: float) -> Any:
    """Return `alpha * a + (1 - alpha) * b`, for NumPy arrays or tensors.

    For an alpha of 0 or 1, return that parent itself, since 0 times infinity is not 0.
    """
    if alpha in (0, 1):
        return heavier(a, b, alpha)
    mixed = alpha * a
    mixed += (1 - alpha) * b
    return mixed


def heavier[T](a: T, b: T, alpha: float) -> T:
    """Return the parent with the larger share, or `a` in a tie. It supplies whatever cannot be mixed."""
    return a if alpha >= 0.5 else b


def refuse(difference: str) -> NoReturn:
    """Raise the error that says why the two models cannot be blended."""
    raise InputError(
        f"These two models cannot be blended: {difference}.",
        "Give two models of one architecture, with the same classes and in floating point.",
    )


def require_equal(a: Mapping[Any, Any], b: Mapping[Any, Any], what: str) -> None:
    """Refuse the blend at the first key where the mappings differ. `what` names it, with `{}` for the key."""
    for key in {**a, **b}:
        if a.get(key) != b.get(key):
            in_a, in_b = (f"{side[key]!r:.80}" if key in side else "absent" for side in (a, b))
            refuse(f"{what.replace('{}', str(key), 1)} is {in_a} in A, and {in_b} in B")

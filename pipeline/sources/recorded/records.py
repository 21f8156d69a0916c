"""What a run records, in the form that all training scripts' settings are read into."""

import reprlib
from typing import Any, NamedTuple, Self

_OTHER_WAY = "convert it to ncnn with pnnx and release that"


class Obstacle(NamedTuple):
    """An obstacle is a recorded setting that a release cannot follow."""

    cause: str
    remedy: str
    replaced_by: tuple[str, ...] = ()  # the keys of a recipe's `configure` that together make it irrelevant

    @classmethod
    def in_network(cls, setting: str, value: object, instead: str) -> Self:
        """Return the obstacle for a setting that makes a network which timm cannot build."""
        cause = f"The run's network has {setting}={reprlib.repr(value)}, which timm cannot reproduce."
        return cls(cause, f"--arch cannot change that. Train it with {instead}, or {_OTHER_WAY}.")

    @classmethod
    def in_pixels(cls, what: str, *keys: str, nearest: str = "") -> Self:
        """Return the obstacle for a step of the preprocessing that a recipe must replace by setting `keys`."""
        names = " and ".join(f"`configure.{key}`" for key in keys)
        remedy = f"Set {names} in a recipe{nearest}, and check the accuracy with --dataset."
        return cls(f"The run prepares its photos with {what}, which a release cannot reproduce.", remedy, keys)


class Recorded(NamedTuple):
    """This holds what a run records about its model. Whatever it does not record is left out."""

    architecture: str | None  # timm's name for it, or else the run's own, which timm may not know
    model_args: dict[str, Any]
    preprocessing: dict[str, Any]  # entries of a `pretrained_cfg`, with `input_size` as (height, width)
    class_names: tuple[str, ...] = ()  # in the order of the outputs
    notes: tuple[str, ...] = ()
    obstacles: tuple[Obstacle, ...] = ()
    independent: bool | None = None  # whether it was trained for several labels per photo

    def updated(self, other: Recorded) -> Recorded:
        """Return this record with the other's entries added, or put in the place of its own."""
        return Recorded(
            other.architecture or self.architecture,
            self.model_args | other.model_args,
            self.preprocessing | other.preprocessing,
            other.class_names or self.class_names,
            (*self.notes, *other.notes),
            (*self.obstacles, *other.obstacles),
            self.independent if other.independent is None else other.independent,
        )

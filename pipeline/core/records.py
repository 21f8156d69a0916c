"""Defines the base class of every immutable record, and how a record enters a cache key."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """A `Record` is an immutable, validated set of fields. Its validator is built on first use."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)  # each command uses only a few

    def for_key(self) -> dict[str, Any]:
        """Return the fields that a cached result may depend on."""
        return dict(self)


@dataclass(frozen=True)
class Location:
    """A `Location` is a name that, like a path, is left out of a cache key.

    A cached record that repeats the name gets the current one when it is loaded.
    """

    name: str

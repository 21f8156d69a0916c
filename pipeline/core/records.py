"""The base class of every immutable record, and its part in a cache key."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)  # a command uses few of them

    def for_key(self) -> dict[str, Any]:
        """Return the fields that a cached result may depend on."""
        return dict(self)


@dataclass(frozen=True)
class Location:
    """A name that, like a path, is no part of a cache key. A cached record that repeats it gets the current one."""

    name: str

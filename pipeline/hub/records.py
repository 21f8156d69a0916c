"""These types describe a licence and a repo's audience in the Hub's terms."""

from typing import Any, Literal

from pydantic import Field

from pipeline.core.records import Record

Audience = Literal["private", "gated", "public"]


class License(Record):
    """A `License` holds the licence entries of a card's metadata, and the access terms of a gated source."""

    id: str | None  # None if neither the source nor the user states one
    name: str | None = None
    link: str | None = None
    source_states: str | None = None  # the source's own id, which differs from `id` if the user overrode it
    gated: bool = False
    terms: dict[str, Any] = Field(default_factory=dict)  # the source's `extra_gated_*` metadata

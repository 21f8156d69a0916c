"""A licence and a repo's audience, as the Hub describes them."""

from typing import Any, Literal

from pydantic import Field

from pipeline.core.records import Record

Audience = Literal["private", "gated", "public"]


class License(Record):
    id: str | None  # None where nobody states one
    name: str | None = None
    link: str | None = None
    source_states: str | None = None  # differs from `id` where the user gave that
    gated: bool = False
    terms: dict[str, Any] = Field(default_factory=dict)  # the source's `extra_gated_*` metadata

"""Define what the checks of a finished release report."""

from typing import Annotated

from pydantic import AfterValidator

from pipeline.core.records import Record


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


# A repo's own text could otherwise send a terminal the codes that overwrite a verdict.
type Printable = Annotated[str, AfterValidator(_printable)]


class ReleaseCheck(Record):
    """This record holds one check of a release against its own `release.json`."""

    name: Printable
    ok: bool | None  # None if it could not be checked
    detail: Printable
    notes: tuple[Printable, ...] = ()  # what others added or edited, and that fails nothing


class ClaimCheck(Record):
    """This record compares the score that a release claims with one that was just measured."""

    ok: bool | None  # None if the two could not be compared
    detail: Printable
    same_photos: bool = False
    claimed: dict[str, float] | None = None
    measured: dict[str, float] | None = None

"""Format the checks of a release against its own `release.json` as rows of a summary."""

from collections.abc import Iterator

from pipeline.commands.records import Audit
from pipeline.release.checking.records import ClaimCheck

_STATUS = {True: "ok", False: "FAILED", None: "not checked"}


def rows(result: Audit) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each check, each note, and each thing that a pass does not show."""
    for check in result.release:
        yield check.name, f"{_STATUS[check.ok]}: {check.detail}"
        yield from (("", note) for note in check.notes)
    yield from claim_rows(result.claim)
    yield from (("" if n else "not shown", gap) for n, gap in enumerate(result.not_shown if result.ok else ()))


def claim_rows(claim: ClaimCheck | None) -> Iterator[tuple[str, str]]:
    """Yield the row that compares a measured score with the claimed one, if there is a claim."""
    if claim:
        yield "claim", f"{_STATUS[claim.ok]}: {claim.detail}"

"""Define the results of the checks, and the error that a failed verification raises."""

from typing import Literal

from pipeline.core.errors import CheckError
from pipeline.core.records import Record

CRASHED = "the files do not work"  # starts the `detail` of a check that raised an exception

Effect = Literal["none", "harmless", "changes answers"]


class Check(Record):
    """This record holds the result of one check."""

    name: str
    ok: bool
    detail: str
    max_diff: float | None = None  # the largest difference in what the check compares, where that is a number


class Verified(Record):
    """This record holds the results of all checks of one release."""

    device: str
    max_logit_diff: float | None  # None where the models could not be compared
    checks: tuple[Check, ...]


class AuditCheck(Check):
    """This record holds one check of the `verify` command, with the effect of any difference it found."""

    effect: Effect
    shared: float | None = None  # for `weights`, the share of the source's weights that the model has


class VerificationError(CheckError):
    """A release failed at least one check. `verified` holds the results of them all."""

    _DEFAULT_REMEDY = "Try --format timm, --device cpu, or the versions in hubship's constraints.txt."

    def __init__(self, verified: Verified, remedy: str = _DEFAULT_REMEDY) -> None:
        failed = "; ".join(f"{check.name} ({check.detail})" for check in verified.checks if not check.ok)
        super().__init__(f"Verification failed: {failed}.", f"Nothing was published. {remedy}")
        self.verified = verified

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the error with this constructor's arguments, so that a Ray worker can return it."""
        return type(self), (self.verified,), self.__dict__

"""The results of the checks."""

from typing import Literal

from pipeline.core.errors import CheckError
from pipeline.core.records import Record

CRASHED = "the files do not work"  # how the detail of a check that raised begins


class Check(Record):
    name: str
    ok: bool
    detail: str
    max_diff: float | None = None  # the largest difference in what the check compares, where that is a number


class Verified(Record):
    device: str
    max_logit_diff: float | None  # None where the models could not be compared
    checks: tuple[Check, ...]


class AuditCheck(Check):
    effect: Literal["none", "harmless", "changes answers"]


class VerificationError(CheckError):
    _OTHER_WAYS = "Try --format timm, --device cpu, or the versions in hubship's constraints.txt."

    def __init__(self, verified: Verified, remedy: str = _OTHER_WAYS) -> None:
        failed = "; ".join(f"{check.name} ({check.detail})" for check in verified.checks if not check.ok)
        super().__init__(f"Verification failed: {failed}.", f"Nothing was published. {remedy}")
        self.verified = verified

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.verified,), self.__dict__

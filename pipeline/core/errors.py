"""Expected failures. Each has a cause, a remedy and an exit status."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

from pipeline.core.records import Record


class Failure(Record):
    status: int
    cause: str
    remedy: str


class HubshipError(Exception):
    status: ClassVar[int]

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy
        self.result: Any = None  # how far the run got; set by the runner

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}"

    def failure(self) -> Failure:
        return Failure(status=self.status, cause=self.cause, remedy=self.remedy)


class CheckError(HubshipError):
    """A check or a gate failed."""

    status = 1


class MovedError(CheckError):
    """The destination was renamed or given to someone else, and the Hub redirects to it."""

    @classmethod
    def of(cls, old: str, new: str) -> Self:
        return cls(f"{old} has moved to {new}.", f"To publish there, give --repo {new}. Otherwise choose another.")


class InputError(HubshipError):
    """Bad input or usage."""

    status = 2


class MachineError(InputError):
    """The machine failed, which says nothing about the model: its memory or disk is full, or its GPU is busy."""


class ServiceError(HubshipError):
    """An outside service refused or is unreachable."""

    status = 3


class RefusedError(ServiceError):
    """The Hub answered, and would refuse the same request again."""


class UnknownRepoError(RefusedError):
    """The Hub shows no such repo. Where the user typed its name, that is bad input."""


class QuotaError(ServiceError):
    """A quota or rate limit of the Hub is spent, so any other push would fail too."""


class UnreachableError(ServiceError):
    """Every attempt failed."""


class UnexpectedError(HubshipError):
    """A fault of hubship or a library, reported as a failure so that the other models go on."""

    status = 1


@contextmanager
def reporting_file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot use {error.filename or 'a file'}: {error.strerror or error}.",
            "Check the path, its permissions and the free space. --out and PIPELINE_CACHE move what is written.",
        ) from error

"""These are the failures that hubship expects. Each has a cause, a remedy and an exit status."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

from pipeline.core.records import Record


class Failure(Record):
    """A `Failure` is an error as it appears in a command's result."""

    status: int
    cause: str
    remedy: str


class HubshipError(Exception):
    """This is the base class of the errors that are shown to the user as a cause and a remedy."""

    status: ClassVar[int]

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy
        self.result: Any = None  # the partial result, which the command sets to show how far it got

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}"

    def failure(self) -> Failure:
        """Return this error as a record for a command's result."""
        return Failure(status=self.status, cause=self.cause, remedy=self.remedy)


class CheckError(HubshipError):
    """A check or a gate failed."""

    status = 1


class MovedError(CheckError):
    """The destination was renamed or given to someone else, and the Hub redirects to it."""

    @classmethod
    def of(cls, old: str, new: str) -> Self:
        """Return the error for the repo `old`, which is now called `new`."""
        return cls(f"{old} has moved to {new}.", f"To publish there, give --repo {new}. Otherwise choose another.")


class InputError(HubshipError):
    """The input or the usage is wrong."""

    status = 2


class MachineError(InputError):
    """The machine failed, which says nothing about the model: its memory or disk is full, or its GPU is busy."""


class ServiceError(HubshipError):
    """An outside service refused or is unreachable."""

    status = 3


class RefusedError(ServiceError):
    """The Hub answered, and would refuse the same request again."""


class UnknownRepoError(RefusedError):
    """The Hub shows no such repo. If the user typed its name, the caller reports that as bad input."""


class QuotaError(ServiceError):
    """A quota or rate limit of the Hub is spent, so any other push would fail too."""


class UnreachableError(ServiceError):
    """Every attempt at a request failed."""


class UnexpectedError(HubshipError):
    """A bug in hubship or a library stopped one model. It is reported as a failure so that the others go on."""

    status = 1


@contextmanager
def reporting_file_errors() -> Iterator[None]:
    """Turn an `OSError` in the block into an `InputError` that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot use {error.filename or 'a file'}: {error.strerror or error}.",
            "Check the path, its permissions and the free space. To write elsewhere, set --out or PIPELINE_CACHE.",
        ) from error

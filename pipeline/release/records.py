"""The records of a finished release and of its way to the Hub."""

from pathlib import Path

from pipeline.core.records import Record
from pipeline.evaluation.comparison.records import Paired


class Destination(Record):
    """The repo that a release goes to, and the publish settings for it."""

    repo: str
    unnamed: bool  # whether hubship worked the repo's name out, and the user did not give it
    public: bool | None  # With None, a new repo is private and an existing one may be either.
    pr: bool
    tag: str | None
    collection: str | None = None
    replace: bool
    allow_regression: bool
    dry_run: bool
    author: str | None  # whose open pull request may be updated; None where that is unknown


class Built(Record):
    """A finished release folder."""

    folder: Path
    hashes: dict[str, str]


class Published(Record):
    """The commit that holds a release."""

    repo: str
    commit: str
    url: str
    private: bool
    changed: bool  # False where the repo already held this release
    pull_request: int | None = None
    tag: str | None = None
    collection: str | None = None  # the address of the one that the repo is in


class Succession(Record):
    """How a release differs from the earlier one that it replaces."""

    commit: str  # the one that holds the earlier release
    comparison: Paired | None  # A is the earlier release, and B the new one
    note: str | None  # why there is no comparison, or which shared photos it leaves out
    breaking: tuple[str, ...]  # changes of the task or the labels, on which consumers' code relies
    other: tuple[str, ...]


class Changes(Record):
    """What a push does to a repo's files, or would do."""

    repo: str
    added: tuple[str, ...]
    changed: tuple[str, ...]
    removed: tuple[str, ...]
    succession: Succession | None = None  # set if the push replaces another release of hubship's
    refusal: str | None = None  # in a dry run, why the push would be refused


class Delivery(Record):
    """The outcome of a push. A dry run publishes nothing, and knows the changes only if it can see the repo."""

    changes: Changes | None = None
    published: Published | None = None

"""The records of a finished release and of its way to the Hub."""

from pathlib import Path

from pipeline.core.records import Record


class Destination(Record):
    """The repo that a release goes to, and the publish settings for it."""

    repo: str
    unnamed: bool  # whether hubship worked the repo's name out, and the user did not give it
    public: bool | None  # With None, a new repo is private and an existing one may be either.
    pr: bool
    tag: str | None
    replace: bool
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


class Changes(Record):
    """What a push does to a repo's files, or would do."""

    repo: str
    added: tuple[str, ...]
    changed: tuple[str, ...]
    removed: tuple[str, ...]
    refusal: str | None = None  # in a dry run, why the push would be refused


class Delivery(Record):
    """The outcome of a push. A dry run publishes nothing, and knows the changes only if it can see the repo."""

    changes: Changes | None = None
    published: Published | None = None

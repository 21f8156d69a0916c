"""The records of a finished release and of its way to the Hub."""

from pathlib import Path

from pipeline.core.records import Record


class Output(Record):
    folder: Path
    repo: str | None  # what the card's snippets load; None while that is unknown


class Destination(Record):
    repo: str
    unnamed: bool  # whether hubship worked the repo's name out, and the user did not give it
    public: bool | None  # None: a new repo is private, and an existing one may be either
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
    refusal: str | None = None  # in a dry run: why the push would be refused


class Delivery(Record):
    changes: Changes
    published: Published | None

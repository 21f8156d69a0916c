"""Reads the current state of a destination repo: its files, tags and pull requests."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from huggingface_hub import Discussion, RepoFile, constants, get_session
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from pipeline.core.errors import MovedError, UnknownRepoError
from pipeline.core.filenames import MANIFEST
from pipeline.hub import client, download
from pipeline.hub.records import Audience

PULL_REQUEST_PREFIX = "hubship: "  # starts the title of every pull request that hubship opens


@dataclass(frozen=True)
class Head:
    """A `Head` is a snapshot of a repo at one commit. `commit` is empty if the repo has no commits."""

    repo: str
    commit: str
    audience: Audience
    files: dict[str, str | None]  # each file's SHA-256, or None: the Hub lists it for large files only
    sizes: dict[str, int] = field(default_factory=dict)  # in bytes
    _downloaded: dict[str, bytes] = field(default_factory=dict, init=False, repr=False, compare=False)

    def content(self, name: str) -> bytes:
        """Return the content of a file, or no bytes if the repo has no such file.

        A commit never changes, so each file is downloaded only once.
        """

        def fetch() -> bytes:
            with download.stream(client.writer(), self.repo, self.commit, name) as response:
                return bytes(response.read())

        if name in self.files and name not in self._downloaded:
            self._downloaded[name] = client.call(f"read {name} of {self.repo}", fetch)
        return self._downloaded.get(name, b"")

    def hashes(self, names: Iterable[str]) -> dict[str, str]:
        """Return the SHA-256 of each of `names` that the repo has. Small files are downloaded to be hashed."""

        def sha256(name: str) -> str:
            return self.files[name] or hashlib.sha256(self.content(name)).hexdigest()

        return client.in_parallel(sha256, [name for name in names if name in self.files])

    @property
    def manifest(self) -> bytes:
        """Return the repo's `release.json`, or no bytes if it has none."""
        return self.content(MANIFEST)

    def ignored(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that the Hub would leave out of a commit because of the repo's `.gitignore`."""
        if not (rules := self.content(".gitignore")):
            return []
        from pathspec import GitIgnoreSpec

        return sorted(GitIgnoreSpec.from_lines(rules.decode("utf-8-sig", "replace").splitlines()).match_files(names))


def head(repo: str, revision: str | None = None) -> Head | None:
    """Return the repo's state at `revision`, or None if the repo does not exist or this token cannot see it.

    Raise `MovedError` if the Hub redirects the name to another repo.
    """
    api = client.writer()
    try:
        info = client.call(f"read {repo}", lambda: api.model_info(repo, revision=revision))
    except UnknownRepoError:
        return None
    if info.id.lower() != repo.lower():
        raise MovedError.of(repo, info.id)
    audience: Audience = "private" if info.private else "gated" if info.gated else "public"
    if not (commit := info.sha):
        return Head(repo, "", audience, {})
    tree = client.call(f"read {repo}", lambda: list(api.list_repo_tree(repo, revision=commit, recursive=True)))
    files = [file for file in tree if isinstance(file, RepoFile)]
    hashes = {file.path: file.lfs.sha256 if file.lfs else None for file in files}
    return Head(repo, commit, audience, hashes, {file.path: file.size for file in files})


def served_hashes(repo: str, commit: str, names: list[str]) -> dict[str, str]:
    """Download the named files of a commit, bypassing every cache, and return the SHA-256 of each."""

    def sha256(name: str) -> str:
        digest = hashlib.sha256()
        with download.stream(client.writer(), repo, commit, name) as response:
            for chunk in response.iter_bytes():
                digest.update(chunk)
        return digest.hexdigest()

    return client.in_parallel(lambda name: client.call(f"read {name} of {repo}", lambda: sha256(name)), names)


def has_tag(repo: str, tag: str) -> bool:
    """Return whether the repo has a git tag of this name."""
    refs = client.call(f"list the tags of {repo}", lambda: client.writer().list_repo_refs(repo))
    return any(ref.name == tag for ref in refs.tags)


def pull_request(repo: str, author: str | None) -> int | None:
    """Return the number of the oldest open pull request that hubship made, or None if there is none.

    If `author` is given, only that user's pull requests count.
    """

    def fetch() -> list[Discussion]:
        found = client.writer().get_repo_discussions(repo, discussion_type="pull_request", discussion_status="open")
        return [request for request in found if request.is_pull_request and request.status == "open"]

    requests = client.call(f"list the pull requests of {repo}", fetch)
    ours = [request for request in requests if request.title.startswith(PULL_REQUEST_PREFIX)]
    return min((request.num for request in ours if author in (None, request.author)), default=None)


def validate_card(card: bytes) -> None:
    """Raise if the Hub would reject this card's metadata. Asking needs no token and changes nothing."""

    def request() -> None:
        body, headers = {"content": card.decode(), "repoType": "model"}, build_hf_headers(token=client.writer().token)
        hf_raise_for_status(get_session().post(f"{constants.ENDPOINT}/api/validate-yaml", json=body, headers=headers))

    # `ModelCard.validate` would send its own rendering of the metadata, and would hide the HTTP status.
    client.call("publish the card", request)

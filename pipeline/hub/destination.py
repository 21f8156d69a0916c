"""What a destination repo holds now."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

from huggingface_hub import RepoFile, constants, get_session
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from pipeline.core.errors import MovedError, UnknownRepoError
from pipeline.core.filenames import MANIFEST
from pipeline.hub import client, download
from pipeline.hub.records import Audience

PULL_REQUEST_TITLE = "hubship: "  # how the title of ours starts


@dataclass(frozen=True)
class Head:
    repo: str
    commit: str
    audience: Audience
    files: dict[str, str | None]  # name to SHA-256, which the Hub lists for large files only

    def content(self, name: str) -> bytes:
        def fetch() -> bytes:
            with download.stream(client.writer(), self.repo, self.commit, name) as response:
                return bytes(response.read())

        return client.call(f"read {name} of {self.repo}", fetch) if name in self.files else b""

    def hashes(self, names: Iterable[str]) -> dict[str, str]:
        """Of those that are there."""
        there = {name: self.files[name] for name in names if name in self.files}
        unlisted = served_hashes(self.repo, self.commit, [name for name, listed in there.items() if not listed])
        return {name: listed or unlisted[name] for name, listed in there.items()}

    @cached_property
    def manifest(self) -> bytes:
        return self.content(MANIFEST)

    def ignored(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that the Hub would leave out of a commit, by the repo's `.gitignore`."""
        if not (rules := self.content(".gitignore")):
            return []
        from pathspec import GitIgnoreSpec

        return sorted(GitIgnoreSpec.from_lines(rules.decode("utf-8-sig", "replace").splitlines()).match_files(names))


def head(repo: str, revision: str | None = None) -> Head | None:
    """None if there is no such repo, or none that this token may see."""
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
    files = {file.path: file.lfs.sha256 if file.lfs else None for file in tree if isinstance(file, RepoFile)}
    return Head(repo, commit, audience, files)


def served_hashes(repo: str, commit: str, names: list[str]) -> dict[str, str]:
    def sha256(name: str) -> str:
        digest = hashlib.sha256()
        with download.stream(client.writer(), repo, commit, name) as response:
            for chunk in response.iter_bytes():
                digest.update(chunk)
        return digest.hexdigest()

    with ThreadPoolExecutor(8) as pool:
        hashes = pool.map(lambda name: client.call(f"read {name} of {repo}", lambda: sha256(name)), names)
        return dict(zip(names, hashes, strict=True))


def has_tag(repo: str, tag: str) -> bool:
    refs = client.call(f"list the tags of {repo}", lambda: client.writer().list_repo_refs(repo))
    return any(ref.name == tag for ref in refs.tags)


def pull_request(repo: str, author: str | None) -> int | None:
    """The oldest open one of ours."""

    def numbers() -> list[int]:
        found = client.writer().get_repo_discussions(repo, discussion_type="pull_request", discussion_status="open")
        return [
            request.num
            for request in found
            if request.is_pull_request
            and request.status == "open"
            and request.title.startswith(PULL_REQUEST_TITLE)
            and author in (None, request.author)
        ]

    return min(client.call(f"list the pull requests of {repo}", numbers), default=None)


def validate_card(card: bytes) -> None:
    """Ask the Hub whether it would take this card's metadata. That needs no token, and changes nothing."""

    def request() -> None:
        body, headers = {"content": card.decode(), "repoType": "model"}, build_hf_headers(token=client.writer().token)
        hf_raise_for_status(get_session().post(f"{constants.ENDPOINT}/api/validate-yaml", json=body, headers=headers))

    # Not `ModelCard.validate`, which sends its own rendering of the metadata and hides the Hub's status.
    client.call("publish the card", request)

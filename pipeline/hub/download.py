"""Downloads sources and datasets. Every read from the Hub is pinned to a commit."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from huggingface_hub import HfApi, constants, get_session, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError, RevisionResolutionError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, validate_repo_id

from pipeline.core.errors import QuotaError, ServiceError, UnknownRepoError, UnreachableError
from pipeline.core.filenames import CONFIG
from pipeline.core.files import File
from pipeline.core.progress import log
from pipeline.hub import client


def pin(repo: str, revision: str | None, kind: str = "model") -> str:
    """Return the commit that `revision` names.

    Offline, or while the Hub is down or limits the rate, return the commit that it named last time.
    """

    def resolve(**options: Any) -> str:
        return client.reader().resolve_revision(repo, repo_type=kind, revision=revision, **options).resolved

    def resolve_online() -> str:
        if kind == "dataset" and not constants.is_offline_mode():
            client.reader().auth_check(repo, repo_type=kind)  # a gated dataset shows its commits to everyone
        return resolve()

    try:
        return client.call(f"download {repo}" if kind == "model" else f"read the dataset {repo}", resolve_online)
    except (UnreachableError, QuotaError) as error:
        with suppress(RevisionResolutionError):
            commit = resolve(local_files_only=True)
            log.warning("%s Going on with commit %s, which was seen last.", error.cause, commit)
            return commit
        raise


def is_gated(repo: str, commit: str) -> bool:
    """Return whether users must accept the model's terms before they can download it."""
    return bool(client.call(f"read {repo}", lambda: client.reader().model_info(repo, revision=commit)).gated)


def is_public(repo: str) -> bool:
    """Return whether someone without an account can see this model."""
    try:
        info = client.call(f"read {repo}", lambda: HfApi(library_name="hubship", token=False).model_info(repo))
    except UnknownRepoError:
        return False
    return not info.private


def may_be_repo(name: str) -> bool:
    """Return whether `name` looks like NS/NAME rather than a mistyped local path, which the Hub should not see."""
    return is_repo_id(name) and not Path(name).parent.is_dir()


def is_repo_id(name: str) -> bool:
    """Return whether `name` is a valid repo id with a namespace."""
    try:
        validate_repo_id(name)
    except ValueError:
        return False
    return "/" in name and name.isascii()


def list_files(repo: str, commit: str, kind: str = "model") -> list[str]:
    """Return the names of the repo's files. For a model in offline mode, return those that were downloaded."""
    if constants.is_offline_mode() and kind == "model":
        config = try_to_load_from_cache(repo, CONFIG, revision=commit)
        if isinstance(config, str):
            return [path.name for path in Path(config).parent.iterdir()]
    return client.call(
        f"list the files of {repo}", lambda: client.reader().list_repo_files(repo, revision=commit, repo_type=kind)
    )


def _fetch(repo: str, commit: str, kind: str, name: str, *, force: bool = False) -> Path:
    """Return the path of a file in huggingface_hub's cache. Download it if it is missing or `force` is set."""
    return Path(client.reader().hf_hub_download(repo, name, revision=commit, repo_type=kind, force_download=force))


def weights(repo: str, commit: str, name: str) -> File:
    """Download a large file and check it against the Hub's hash. If they differ, download it once more.

    huggingface_hub itself never checks a file that it has cached.
    """
    for force in (False, True):
        path = client.call(f"download {name} from {repo}", partial(_fetch, repo, commit, "model", name, force=force))
        if _matches_etag(file := File.at(path)):
            return file
    raise ServiceError(f"{name} from {repo} arrived damaged twice.", "Check HF_ENDPOINT and any proxy on the way.")


def _matches_etag(file: File) -> bool:
    """Return False if the cached file's ETag is a 64-digit hash that does not match its content.

    Such an ETag is either the file's SHA-256 or, in a git repo that uses SHA-256, its blob id.
    """
    # huggingface_hub links a cached file to a blob that is named after its ETag.
    etag = file.path.readlink().name if file.path.is_symlink() else ""
    if etag == file.sha256 or not re.fullmatch("[0-9a-f]{64}", etag):
        return True
    with file.path.open("rb") as stream:
        return hashlib.file_digest(stream, partial(hashlib.sha256, b"blob %d\0" % file.size)).hexdigest() == etag


def file_if_present(repo: str, commit: str, name: str, kind: str = "model") -> Path | None:
    """Download a file and return its path. Return None if the repo lacks it or, offline, if the cache does."""

    def fetch() -> Path | None:
        not_found = LocalEntryNotFoundError if constants.is_offline_mode() else RemoteEntryNotFoundError
        with suppress(not_found):
            return _fetch(repo, commit, kind, name)
        return None

    return client.call(f"download {name} from {repo}", fetch)


def from_url(address: str, folder: Path) -> File:
    """Download a file from outside the Hub into `folder`. No token is sent with the request."""
    path, name = folder / (Path(urlsplit(address).path).name or "weights"), redact_url(address)

    def fetch() -> None:
        with get_session().stream("GET", address, follow_redirects=True) as response, path.open("wb") as file:
            if response.status_code != 200:
                raise ServiceError(f"Cannot download {name}: HTTP {response.status_code}.", "Check the network.")
            file.writelines(response.iter_bytes())

    client.call(f"download {name}", fetch)
    return File.at(path)


def is_url(address: str) -> bool:
    """Return whether `address` is an HTTP or HTTPS URL."""
    return bool(re.match(r"(?i)https?://", address))


def redact_url(address: str) -> str:
    """Return a URL without its login and query, which may be secrets. Any other text is returned unchanged."""
    if not is_url(address):
        return address
    parts = urlsplit(address)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def dataset_files(repo: str, commit: str, names: Sequence[str]) -> dict[str, Path]:
    """Download the named files of a dataset in parallel, and return the path of each."""

    def fetch(name: str) -> Path:
        return client.call(f"download the dataset {repo}", partial(_fetch, repo, commit, "dataset", name))

    return client.in_parallel(fetch, names)


@contextmanager
def stream(
    api: HfApi, repo: str, commit: str, name: str, kind: str = "model", headers: dict[str, str] | None = None
) -> Iterator[Any]:
    """Yield the streaming response for a file as the Hub serves it now, bypassing every local cache."""
    url = hf_hub_url(repo, name, revision=commit, repo_type=kind)
    with get_session().stream("GET", url, headers=build_hf_headers(token=api.token, headers=headers)) as response:
        hf_raise_for_status(response)
        yield response

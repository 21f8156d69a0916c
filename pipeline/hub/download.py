"""Reads of sources and datasets from the Hub, each pinned to a commit."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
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
    """The commit that `revision` names. Offline, or while the Hub is down, the one that it named last."""

    def resolve(**options: Any) -> str:
        return client.reader().resolve_revision(repo, repo_type=kind, revision=revision, **options).resolved

    def ask() -> str:
        if kind == "dataset" and not constants.is_offline_mode():
            client.reader().auth_check(repo, repo_type=kind)  # a gated dataset shows its commits to everyone
        return resolve()

    try:
        return client.call(f"download {repo}" if kind == "model" else f"read the dataset {repo}", ask)
    except (UnreachableError, QuotaError) as error:
        with suppress(RevisionResolutionError):
            commit = resolve(local_files_only=True)
            log.warning("%s Going on with commit %s, which was seen last.", error.cause, commit)
            return commit
        raise


def is_gated(repo: str, commit: str) -> bool:
    return bool(client.call(f"read {repo}", lambda: client.reader().model_info(repo, revision=commit)).gated)


def is_public(repo: str) -> bool:
    """Return whether someone without an account can see this model."""
    try:
        info = client.call(f"read {repo}", lambda: HfApi(library_name="hubship", token=False).model_info(repo))
    except UnknownRepoError:
        return False
    return not info.private


def may_be_repo(name: str) -> bool:
    """Whether `name` reads as NS/NAME, and not as a mistyped local path, which is none of the Hub's business."""
    return is_repo_id(name) and not Path(name).parent.is_dir()


def is_repo_id(name: str) -> bool:
    try:
        validate_repo_id(name)
    except ValueError:
        return False
    return "/" in name and name.isascii()


def listing(repo: str, commit: str, kind: str = "model") -> list[str]:
    """Offline, the files of a model that were downloaded."""
    config = constants.is_offline_mode() and kind == "model" and try_to_load_from_cache(repo, CONFIG, revision=commit)
    if isinstance(config, str):
        return [path.name for path in Path(config).parent.iterdir()]
    return client.call(
        f"list the files of {repo}", lambda: client.reader().list_repo_files(repo, revision=commit, repo_type=kind)
    )


def _file(repo: str, commit: str, kind: str, name: str, *, again: bool = False) -> Path:
    return Path(client.reader().hf_hub_download(repo, name, revision=commit, repo_type=kind, force_download=again))


def weights(repo: str, commit: str, name: str) -> File:
    """A large file, compared with the Hub's hash of it: the client never checks what it has cached."""
    for again in (False, True):
        path = client.call(f"download {name} from {repo}", partial(_file, repo, commit, "model", name, again=again))
        # The client names a cached file after its ETag.
        file, etag = File.at(path), path.readlink().name if path.is_symlink() else ""
        if _has_etag(file, etag):
            return file
    raise ServiceError(f"{name} from {repo} arrived damaged twice.", "Check HF_ENDPOINT and any proxy on the way.")


def _has_etag(file: File, etag: str) -> bool:
    """Return whether a 64-digit ETag is the file's: its SHA-256, or git's id of it in a repo that uses SHA-256."""
    if etag == file.sha256 or not re.fullmatch("[0-9a-f]{64}", etag):
        return True
    with file.path.open("rb") as stream:
        return hashlib.file_digest(stream, partial(hashlib.sha256, b"blob %d\0" % file.size)).hexdigest() == etag


def optional(repo: str, commit: str, name: str, kind: str = "model") -> Path | None:
    def fetch() -> Path | None:
        absent = LocalEntryNotFoundError if constants.is_offline_mode() else RemoteEntryNotFoundError
        with suppress(absent):
            return _file(repo, commit, kind, name)
        return None

    return client.call(f"download {name} from {repo}", fetch)


def url(address: str, folder: Path) -> File:
    """A file from outside the Hub, so no token goes with the request."""
    path, name = folder / (Path(urlsplit(address).path).name or "weights"), shown(address)

    def fetch() -> None:
        with get_session().stream("GET", address, follow_redirects=True) as response, path.open("wb") as file:
            if response.status_code != 200:
                raise ServiceError(f"Cannot download {name}: HTTP {response.status_code}.", "Check the network.")
            file.writelines(response.iter_bytes())

    client.call(f"download {name}", fetch)
    return File.at(path)


def is_url(address: str) -> bool:
    return bool(re.match(r"(?i)https?://", address))


def shown(address: str) -> str:
    """A URL without its login and query, which may be secrets. Anything else stays as it is."""
    if not is_url(address):
        return address
    parts = urlsplit(address)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def dataset_files(repo: str, commit: str, names: Sequence[str]) -> dict[str, Path]:
    def fetch(name: str) -> Path:
        return client.call(f"download the dataset {repo}", partial(_file, repo, commit, "dataset", name))

    with ThreadPoolExecutor(8) as pool:
        return dict(zip(names, pool.map(fetch, names), strict=True))


@contextmanager
def stream(
    api: HfApi, repo: str, commit: str, name: str, kind: str = "model", headers: dict[str, str] | None = None
) -> Iterator[Any]:
    """The bytes that the Hub serves now, past every local cache."""
    url = hf_hub_url(repo, name, revision=commit, repo_type=kind)
    with get_session().stream("GET", url, headers=build_hf_headers(token=api.token, headers=headers)) as response:
        hf_raise_for_status(response)
        yield response

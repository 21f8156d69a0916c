"""Reads from the Hub, each pinned to a commit."""

import hashlib
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_session, hf_hub_url
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, validate_repo_id

from pipeline.errors import ServiceError
from pipeline.hub import client
from pipeline.records import File


def pin(repo: str, revision: str | None) -> str:
    """The commit that `revision` names. Offline, the one that it named last."""
    with client.attempting(f"download {repo}"):
        return client.api().resolve_revision(repo, revision=revision).resolved


def pin_dataset(repo: str, revision: str | None) -> str:
    with client.attempting(f"read the dataset {repo}"):
        api = client.api()
        if not constants.is_offline_mode():
            api.auth_check(repo, repo_type="dataset")  # a gated dataset shows its commits to everyone
        return api.resolve_revision(repo, repo_type="dataset", revision=revision).resolved


def may_be_repo(name: str) -> bool:
    """Whether `name` reads as NS/NAME, and not as a mistyped local path, which is none of the Hub's business."""
    try:
        validate_repo_id(name)
    except ValueError:
        return False
    return "/" in name and not Path(name).parent.is_dir()


def listing(repo: str, commit: str, kind: str = "model") -> list[str]:
    with client.attempting(f"list the files of {repo}"):
        return client.api().list_repo_files(repo, revision=commit, repo_type=kind)


def weights(repo: str, commit: str, name: str) -> File:
    """A large file, compared with the Hub's hash of it: the client never checks what it has cached."""
    with client.attempting(f"download {name} from {repo}"):
        api = client.api()
        for again in (False, True):
            file = File.at(Path(api.hf_hub_download(repo, name, revision=commit, force_download=again)))
            # The client names a cached file after its ETag, which for a large file is its SHA-256.
            etag = file.path.readlink().name if file.path.is_symlink() else ""
            if etag == file.sha256 or not re.fullmatch("[0-9a-f]{64}", etag):
                return file
    raise ServiceError(f"{name} from {repo} arrived damaged twice.", "Check HF_ENDPOINT and any proxy on the way.")


def optional(repo: str, commit: str, name: str, kind: str = "model") -> Path | None:
    with client.attempting(f"download {name} from {repo}"):
        try:
            return Path(client.api().hf_hub_download(repo, name, revision=commit, repo_type=kind))
        except RemoteEntryNotFoundError:
            return None
        except LocalEntryNotFoundError:
            if constants.is_offline_mode():
                return None
            raise


def dataset_files(repo: str, commit: str, names: Sequence[str]) -> dict[str, Path]:
    def fetch(name: str) -> Path:
        return Path(client.api().hf_hub_download(repo, name, revision=commit, repo_type="dataset"))

    with client.attempting(f"download the dataset {repo}"), ThreadPoolExecutor(8) as pool:
        return dict(zip(names, pool.map(fetch, names), strict=True))


def content(repo: str, commit: str, name: str) -> bytes:
    with stream(repo, commit, name) as response:
        hf_raise_for_status(response)
        return bytes(response.read())


def sha256(repo: str, commit: str, name: str) -> str:
    """The hash of the bytes that the Hub serves now, past every local cache."""
    digest = hashlib.sha256()
    with stream(repo, commit, name) as response:
        hf_raise_for_status(response)
        for chunk in response.iter_bytes():
            digest.update(chunk)
    return digest.hexdigest()


def stream(
    repo: str, commit: str, name: str, kind: str = "model", headers: dict[str, str] | None = None
) -> AbstractContextManager[Any]:
    url = hf_hub_url(repo, name, revision=commit, repo_type=kind)
    return get_session().stream("GET", url, headers=build_hf_headers(headers=headers))

"""Reads from the Hub, each pinned to a commit."""

import hashlib
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_session, hf_hub_url
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from pipeline.errors import ServiceError
from pipeline.hub import client
from pipeline.records import File


def pin(repo: str, revision: str | None) -> str:
    """The commit that `revision` names. Offline, the one that it named last."""
    with client.attempting(f"download {repo}"):
        return client.api().resolve_revision(repo, revision=revision).resolved


def pin_dataset(repo: str) -> str:
    with client.attempting(f"read the dataset {repo}"):
        api = client.api()
        if not constants.is_offline_mode():
            api.auth_check(repo, repo_type="dataset")  # a gated dataset shows its commits to everyone
        return api.resolve_revision(repo, repo_type="dataset").resolved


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


def optional(repo: str, commit: str, name: str) -> Path | None:
    with client.attempting(f"download {name} from {repo}"):
        try:
            return Path(client.api().hf_hub_download(repo, name, revision=commit))
        except RemoteEntryNotFoundError:
            return None
        except LocalEntryNotFoundError:
            if constants.is_offline_mode():
                return None
            raise


def dataset_files(repo: str, commit: str, pattern: str) -> Path:
    """A folder with the dataset's card and the files that match; never the other splits."""
    with client.attempting(f"download the dataset {repo}"):
        patterns = [pattern, "README.md"]
        return Path(client.api().snapshot_download(repo, repo_type="dataset", revision=commit, allow_patterns=patterns))


def content(repo: str, commit: str, name: str) -> bytes:
    with _get(repo, commit, name) as response:
        hf_raise_for_status(response)
        return bytes(response.read())


def sha256(repo: str, commit: str, name: str) -> str:
    """The hash of the bytes that the Hub serves now, past every local cache."""
    digest = hashlib.sha256()
    with _get(repo, commit, name) as response:
        hf_raise_for_status(response)
        for chunk in response.iter_bytes():
            digest.update(chunk)
    return digest.hexdigest()


def _get(repo: str, commit: str, name: str) -> AbstractContextManager[Any]:
    return get_session().stream("GET", hf_hub_url(repo, name, revision=commit), headers=build_hf_headers())

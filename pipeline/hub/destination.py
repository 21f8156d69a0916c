"""What a destination repo holds now, and whether a release may replace it."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from huggingface_hub import RepoFile
from huggingface_hub.errors import RepositoryNotFoundError

from pipeline.errors import CheckError
from pipeline.hub import client, download
from pipeline.records import CARD, MANIFEST, RELEASE_FILES, listed_hashes

# The card that the Hub's "new model" form writes. Replacing it loses nobody's work.
_LICENSE_ONLY_CARD = re.compile(rb"---\s+license: *[\w.-]+\s+---\s*")


@dataclass(frozen=True)
class Head:
    commit: str | None
    private: bool
    hashes: dict[str, str]  # of the files that a release writes or removes


def inspect(repo: str) -> Head | None:
    """The repo's head, or None if there is no such repo. Refuses one where a release would destroy other work."""
    with client.attempting(f"read {repo}"):
        api = client.api()
        try:
            info = api.model_info(repo)
        except RepositoryNotFoundError:
            return None
        if not (commit := info.sha):
            return Head(None, bool(info.private), {})

        def hash_of(file: RepoFile) -> str:
            return file.lfs.sha256 if file.lfs else download.sha256(repo, commit, file.path)

        tree = api.list_repo_tree(repo, revision=commit)
        files = {file.path: file for file in tree if isinstance(file, RepoFile) and file.path in RELEASE_FILES}
        with ThreadPoolExecutor(len(RELEASE_FILES)) as pool:
            hashes = dict(zip(files, pool.map(hash_of, files.values()), strict=True))

        ours = listed_hashes(download.content(repo, commit, MANIFEST)) if MANIFEST in hashes else {}
        foreign = sorted(name for name, sha256 in hashes.items() if ours.get(name) != sha256)
        if CARD in foreign and _LICENSE_ONLY_CARD.fullmatch(download.content(repo, commit, CARD)):
            foreign.remove(CARD)
    if foreign:
        raise CheckError(
            f"A release would replace files in {repo} that hubship did not write, or that were edited since: "
            f"{', '.join(foreign)}.",
            "Choose another --repo, or rename or delete these files on the Hub first.",
        )
    return Head(commit, bool(info.private), hashes)

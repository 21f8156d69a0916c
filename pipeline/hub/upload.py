"""Every write to the Hub."""

from collections.abc import Iterable, Mapping
from typing import Any

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete
from huggingface_hub.errors import HfHubHTTPError

from pipeline.core.errors import CheckError
from pipeline.core.files import File
from pipeline.hub import client
from pipeline.hub.destination import Head


def create(repo: str, *, public: bool) -> None:
    def request() -> None:
        try:
            client.writer().create_repo(repo, private=not public)
        except HfHubHTTPError as error:
            # Not exist_ok=True, which also swallows a 403.
            if error.response.status_code != 409:
                raise

    client.call(f"create {repo}", request)


def commit(
    parent: Head,
    write: Mapping[str, File | bytes],
    remove: Iterable[str],
    message: str,
    *,
    revision: str | None,
    create_pr: bool,
) -> CommitInfo:
    """One attempt, which the Hub refuses if `parent` is no longer the head. It may land even though it fails."""
    api = client.writer()
    additions = [CommitOperationAdd(name, it.path if isinstance(it, File) else it) for name, it in write.items()]
    where: dict[str, Any] = {"revision": revision, "create_pr": create_pr}
    api.preupload_lfs_files(parent.repo, additions, free_memory=False, **where)
    # The client would commit the rest without a word, and has no public way to ask.
    if ignored := [addition.path_in_repo for addition in additions if addition._should_ignore]:
        raise ignored_error(parent.repo, ignored)
    for name, content in write.items():
        if isinstance(content, File) and not content.is_unchanged():
            raise CheckError(f"{name} changed while it was uploaded. Nothing was published.", "Build the folder again.")
    operations: list[Any] = [*additions, *map(CommitOperationDelete, remove)]
    done: CommitInfo = api.create_commit(
        parent.repo, operations, commit_message=message, parent_commit=parent.commit or None, **where
    )
    return done


def ignored_error(repo: str, names: Iterable[str]) -> CheckError:
    return CheckError(
        f"The .gitignore of {repo} would keep files of the release out of the commit: {', '.join(names)}.",
        "Remove those patterns from it, or choose another --repo.",
    )


def tag(repo: str, name: str, commit: str) -> None:
    """Leaves an existing tag where it is; the caller looks."""
    client.call(f"tag {repo}", lambda: client.writer().create_tag(repo, tag=name, revision=commit, exist_ok=True))


def close_pull_request(repo: str, number: int, comment: str) -> None:
    client.call(
        f"close a pull request of {repo}",
        lambda: client.writer().change_discussion_status(repo, number, "closed", comment=comment),
    )

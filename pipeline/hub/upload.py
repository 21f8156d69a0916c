"""Every write to the Hub is made here."""

from collections.abc import Iterable, Mapping
from typing import Any

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, DiscussionComment
from huggingface_hub.errors import HfHubHTTPError

from pipeline.core.errors import CheckError
from pipeline.core.files import File
from pipeline.hub import client
from pipeline.hub.destination import Head


def create(repo: str, *, public: bool) -> None:
    """Create a model repo. If it already exists, leave it as it is."""

    def request() -> None:
        try:
            client.writer().create_repo(repo, private=not public)
        except HfHubHTTPError as error:
            # `exist_ok=True` would also swallow a 403.
            if error.response.status_code != 409:
                raise

    client.call(f"create {repo}", request)


def commit(
    parent: Head,
    write: Mapping[str, File | bytes],
    remove: Iterable[str],
    message: str,
    *,
    description: str,
    revision: str | None,
    create_pr: bool,
) -> CommitInfo:
    """Upload the files in `write` and delete those in `remove`, in one commit on top of `parent`.

    The `description` of the commit is also that of a pull request that it opens.

    This makes a single attempt, which the Hub refuses if `parent` is no longer the head. The commit may land even if
    this raises, so the caller must look at the repo again before it retries.
    """
    api = client.writer()
    additions = [CommitOperationAdd(name, it.path if isinstance(it, File) else it) for name, it in write.items()]
    branch_options: dict[str, Any] = {"revision": revision, "create_pr": create_pr}
    api.preupload_lfs_files(parent.repo, additions, free_memory=False, **branch_options)
    # huggingface_hub would silently commit the other files, and has no public way to ask which ones it ignores.
    if ignored := [addition.path_in_repo for addition in additions if addition._should_ignore]:
        raise ignored_error(parent.repo, ignored)
    for name, content in write.items():
        if isinstance(content, File) and not content.is_unchanged():
            raise CheckError(f"{name} changed while it was uploaded. Nothing was published.", "Build the folder again.")
    operations: list[Any] = [*additions, *map(CommitOperationDelete, remove)]
    info: CommitInfo = api.create_commit(
        parent.repo,
        operations,
        commit_message=message,
        commit_description=description,
        parent_commit=parent.commit or None,
        **branch_options,
    )
    return info


def ignored_error(repo: str, names: Iterable[str]) -> CheckError:
    """Return the error for files of a release that the repo's `.gitignore` excludes."""
    return CheckError(
        f"The .gitignore of {repo} would keep files of the release out of the commit: {', '.join(names)}.",
        "Remove those patterns from it, or choose another --repo.",
    )


def tag(repo: str, name: str, commit: str) -> None:
    """Tag a commit. An existing tag of that name stays where it is, so the caller must check where it points."""
    client.call(f"tag {repo}", lambda: client.writer().create_tag(repo, tag=name, revision=commit, exist_ok=True))


def close_pull_request(repo: str, number: int, comment: str) -> None:
    """Close a pull request with a comment."""
    client.call(
        f"close a pull request of {repo}",
        lambda: client.writer().change_discussion_status(repo, number, "closed", comment=comment),
    )


def describe_pull_request(repo: str, number: int, description: str) -> None:
    """Replace the description of a pull request, which is its author's first comment that starts with the same line.

    If there is none, because someone rewrote it, add the description as a new comment.
    """

    def request() -> None:
        api, heading = client.writer(), description.partition("\n")[0]
        details = api.get_discussion_details(repo, number)
        comments = (
            one for one in details.events if isinstance(one, DiscussionComment) and one.author == details.author
        )
        if not (ours := next((one for one in comments if one.content.startswith(heading)), None)):
            api.comment_discussion(repo, number, description)
        elif ours.content != description:
            api.edit_discussion_comment(repo, number, ours.id, description)

    client.call(f"describe a pull request of {repo}", request)


def create_collection(namespace: str, title: str, *, private: bool) -> str:
    """Return the slug of the collection with this title. If it already exists, leave it as it is."""

    def request() -> str:
        return client.writer().create_collection(title, namespace=namespace, private=private, exists_ok=True).slug

    return client.call(f"create the collection {title!r} of {namespace}", request)


def add_to_collection(slug: str, repo: str) -> str:
    """Add a model to a collection unless it is there already, and return the collection's address."""
    return client.call(
        f"add {repo} to the collection {slug}",
        lambda: client.writer().add_collection_item(slug, repo, "model", exists_ok=True).url,
    )

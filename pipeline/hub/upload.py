"""Every write to the Hub."""

from collections.abc import Mapping
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete
from huggingface_hub.errors import HfHubHTTPError

from pipeline.errors import CheckError, ServiceError
from pipeline.hub import client, destination, download
from pipeline.progress import counting
from pipeline.records import Built, Destination, Published


def account() -> dict[str, Any]:
    with client.attempting("sign in"):
        return client.api().whoami()


def require_write(target: Destination, known_account: Mapping[str, Any] | None) -> None:
    """Fail now if the commit would be refused later."""
    if destination.inspect(target.repo):
        with client.attempting(f"write to {target.repo}"):
            client.api().auth_check(target.repo, write=True)
        return

    user = known_account or account()
    access = user.get("auth", {}).get("accessToken", {})
    if access.get("role") == "read":
        raise ServiceError(
            f"Cannot create {target.repo}: the Hub gives this token read access only.", "Set HF_TOKEN to a write token."
        )
    if not _surely_may_create(user, access, target.repo.partition("/")[0]):
        _create(target)  # only the Hub knows; asking costs at most an empty repo


def _surely_may_create(user: Mapping[str, Any], access: Mapping[str, Any], namespace: str) -> bool:
    writable = [org["name"] for org in user.get("orgs", []) if org.get("roleInOrg") in ("admin", "write")]
    if namespace not in (user["name"], *writable):
        return False
    return access.get("role") != "fineGrained" or any(
        scope.get("entity", {}).get("name") == namespace and "repo.write" in scope.get("permissions", [])
        for scope in access.get("fineGrained", {}).get("scoped", [])
    )


def _create(target: Destination) -> None:
    with client.attempting(f"create {target.repo}"):
        try:
            client.api().create_repo(target.repo, private=not target.public)
        except HfHubHTTPError as error:
            # Not exist_ok=True, which also swallows a 403.
            if error.response.status_code != 409:
                raise


def commit(target: Destination, release: Built, message: str) -> Published:
    """Make the repo hold `release`: in one commit, or in none if it already does."""
    head = destination.inspect(target.repo)
    if head is None:
        _create(target)
        head = destination.inspect(target.repo)
    if head is None:
        raise ServiceError(f"{target.repo} exists, but this token cannot see it.", "Choose another --repo.")

    api = client.api()
    changed = [name for name, sha256 in release.hashes.items() if head.hashes.get(name) != sha256]
    stale = [name for name in head.hashes if name not in release.hashes]
    sha = head.commit
    if changed or stale or not sha:
        # The client raises RuntimeError for a failed upload, and ValueError for a rejected card or an HTML reply.
        with client.attempting(f"commit to {target.repo}", RuntimeError, ValueError):
            operations: list[Any] = [CommitOperationAdd(name, release.folder / name) for name in changed]
            operations += [CommitOperationDelete(name) for name in stale]
            sha = api.create_commit(target.repo, operations, commit_message=message, parent_commit=head.commit).oid
    url = f"{api.endpoint}/{target.repo}"
    return Published(repo=target.repo, commit=sha, url=url, private=head.private, changed=sha != head.commit)


def read_back(published: Published, hashes: Mapping[str, str]) -> None:
    """Download the commit's files and compare. The Hub's listing would only repeat the hashes that we sent."""
    wrong = []
    with client.attempting(f"read back {published.repo}"), counting("files read back", len(hashes)) as advance:
        for name, sha256 in hashes.items():
            if download.sha256(published.repo, published.commit, name) != sha256:
                wrong.append(name)
            advance(1)
    if wrong:
        raise CheckError(
            f"Commit {published.commit} of {published.repo} does not hold the verified bytes of {', '.join(wrong)}.",
            "Do not use that commit. Delete these files on the Hub, then run the command again.",
        )

"""Decides which repo a release goes to, and whether the token may write to it."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from pipeline.core.errors import InputError, RefusedError, ServiceError
from pipeline.core.progress import log
from pipeline.hub import client, credentials, destination, download, upload
from pipeline.hub.destination import Head
from pipeline.recipe import Publish
from pipeline.release.records import Destination

type Account = Callable[[], Mapping[str, Any]]


def account() -> Account:
    """Return a function that gives the details of the token's account.

    It asks the Hub on first use and only once for all models, because the Hub limits this request strictly.
    """
    return cache(lambda: client.call("sign in", lambda: client.writer().whoami()))


def require_token(settings: Publish) -> None:
    """Raise if there are no credentials to publish with."""
    if not client.has_write_credentials():
        raise InputError(
            f"Pushing{f' to {settings.repo}' if settings.repo else ''} needs a Hub token, and there is none.",
            "Set HF_TOKEN or run `hf auth login`, or use --dry-run.",
        )


def repo_for(settings: Publish, name: str, user: Account) -> str:
    """Return the repo that a release called `name` goes to. The default namespace is that of the token's owner."""
    repo = settings.repo or f"{user()['name']}/"
    return repo + name if repo.endswith("/") else repo


def locate(settings: Publish, name: str, user: Account) -> Destination:
    """Return the release's destination. `name` becomes the repo's name unless the settings give one."""
    repo = repo_for(settings, name, user)
    if not download.is_repo_id(repo):
        raise InputError(f"{repo} is not a valid name for a repo on the Hub.", "Give --repo NS/NAME.")
    if (trusted := credentials.trusted_repo()) and trusted.lower() != repo.lower() and not settings.dry_run:
        raise InputError(f"HF_OIDC_RESOURCE is {trusted}, so its token cannot write to {repo}.", "Make them the same.")
    if trusted and settings.collection and not settings.dry_run:
        raise InputError("A trusted publisher's token cannot write to a collection.", "Use HF_TOKEN, or no collection.")
    # A trusted publisher has no user account to look up.
    author = user()["name"] if settings.pr and not trusted and client.has_write_credentials() else None
    log.info("destination: %s", repo)
    return Destination.model_validate(dict(settings, repo=repo, unnamed=not settings.names_its_repo, author=author))


def require_write(target: Destination, head: Head | None, user: Account) -> None:
    """Raise if the token may not write to the destination, as far as that can be known without writing."""
    if credentials.trusted_repo():  # the Hub issued the token for this very repo
        if not head:
            raise RefusedError(f"{target.repo} does not exist.", "A trusted publisher cannot create it; do that first.")
    elif head and (target.tag or not target.pr):  # anyone may open a pull request, but a tag needs write access
        client.call(f"write to {target.repo}", lambda: client.writer().auth_check(target.repo, write=True))
    elif _token_info(user()).get("role") == "read":
        raise RefusedError(
            f"Cannot write to {target.repo}: the Hub gives this token read access only.",
            "Set HF_TOKEN to a write token.",
        )


def require_create(target: Destination, user: Account) -> None:
    """Raise if the repo cannot be created.

    If the account's details leave that in doubt, the only test is to create it, which leaves an empty repo.
    """
    if not _surely_may_create(user(), target.repo.partition("/")[0]):
        upload.create(target.repo, public=bool(target.public))


def _token_info(user: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the role and scopes of the token, from the account's details."""
    return dict(user.get("auth", {}).get("accessToken", {}))


def create(target: Destination) -> Head:
    """Create the repo, unless someone else just did, and return its head."""
    upload.create(target.repo, public=bool(target.public))
    if not (head := destination.head(target.repo)):
        raise ServiceError(f"{target.repo} exists, but this token cannot see it.", "Choose another --repo.")
    return head


def _surely_may_create(user: Mapping[str, Any], namespace: str) -> bool:
    """Return whether the account's details show that the token can create a repo in `namespace`."""
    token = _token_info(user)
    writable_orgs = [org["name"] for org in user.get("orgs", []) if org.get("roleInOrg") in ("admin", "write")]
    if namespace not in (user["name"], *writable_orgs):
        return False
    return token.get("role") != "fineGrained" or any(
        scope.get("entity", {}).get("name") == namespace and "repo.write" in scope.get("permissions", [])
        for scope in token.get("fineGrained", {}).get("scoped", [])
    )

"""Where a release goes, and whether this token may put it there."""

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
    """Asks the Hub on first use, and once for all models: it limits this request strictly."""
    return cache(lambda: client.call("sign in", lambda: client.writer().whoami()))


def require_token(settings: Publish) -> None:
    if not client.may_write():
        raise InputError(
            f"Pushing{f' to {settings.repo}' if settings.repo else ''} needs a Hub token, and there is none.",
            "Set HF_TOKEN or run `hf auth login`, or use --dry-run.",
        )


def repo_for(settings: Publish, name: str, user: Account) -> str:
    """Return the repo that a release called `name` goes to. Without a namespace, that is the token's owner."""
    repo = settings.repo or f"{user()['name']}/"
    return repo + name if repo.endswith("/") else repo


def locate(settings: Publish, name: str, user: Account) -> Destination:
    """`name` is the repo's where the settings give only a namespace."""
    repo = repo_for(settings, name, user)
    if not download.is_repo_id(repo):
        raise InputError(f"The Hub takes no repo named {repo}.", "Give --repo NS/NAME.")
    if (trusted := credentials.trusted_repo()) and trusted.lower() != repo.lower() and not settings.dry_run:
        raise InputError(f"HF_OIDC_RESOURCE is {trusted}, so its token cannot write to {repo}.", "Make them the same.")
    # A trusted publisher has no account to ask for.
    author = user()["name"] if settings.pr and not trusted and client.may_write() else None
    log.info("destination: %s", repo)
    return Destination.model_validate(dict(settings, repo=repo, unnamed=not settings.names_its_repo, author=author))


def require_write(target: Destination, head: Head | None, user: Account) -> None:
    """Raise if the token would be refused, as far as that shows without writing."""
    if credentials.trusted_repo():  # the Hub gave the token for this very repo
        if not head:
            raise RefusedError(f"{target.repo} does not exist.", "A trusted publisher cannot create it; do that first.")
    elif head and (target.tag or not target.pr):  # anyone may propose, but not tag
        client.call(f"write to {target.repo}", lambda: client.writer().auth_check(target.repo, write=True))
    elif _token(user()).get("role") == "read":
        raise RefusedError(
            f"Cannot write to {target.repo}: the Hub gives this token read access only.",
            "Set HF_TOKEN to a write token.",
        )


def require_create(target: Destination, user: Account) -> None:
    """Raise if the repo cannot be created. Where only the Hub knows, asking it costs an empty repo."""
    if not _surely_may_create(user(), target.repo.partition("/")[0]):
        upload.create(target.repo, public=bool(target.public))


def _token(user: Mapping[str, Any]) -> Mapping[str, Any]:
    return dict(user.get("auth", {}).get("accessToken", {}))


def create(target: Destination) -> Head:
    """Create the repo, unless someone else just did, and return its head."""
    upload.create(target.repo, public=bool(target.public))
    if not (head := destination.head(target.repo)):
        raise ServiceError(f"{target.repo} exists, but this token cannot see it.", "Choose another --repo.")
    return head


def _surely_may_create(user: Mapping[str, Any], namespace: str) -> bool:
    token = _token(user)
    writable = [org["name"] for org in user.get("orgs", []) if org.get("roleInOrg") in ("admin", "write")]
    if namespace not in (user["name"], *writable):
        return False
    return token.get("role") != "fineGrained" or any(
        scope.get("entity", {}).get("name") == namespace and "repo.write" in scope.get("permissions", [])
        for scope in token.get("fineGrained", {}).get("scoped", [])
    )

"""A failed request as an error with the server's own reason, and a remedy that fits it."""

import os
import re
from datetime import UTC, datetime, timedelta

from huggingface_hub import constants
from huggingface_hub.errors import (
    DisabledRepoError,
    GatedRepoError,
    HfHubHTTPError,
    OfflineModeIsEnabled,
    OIDCError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from pipeline.core.errors import (
    HubshipError,
    InputError,
    QuotaError,
    RefusedError,
    ServiceError,
    UnknownRepoError,
    UnreachableError,
)
from pipeline.hub import credentials
from pipeline.hub.session import RateLimitError, TransientError
from pipeline.hub.xet import StorageRefusedError

_AGAIN = "Finished stages are cached, and a release that is already there makes no commit."
_YEAR = 365 * 86400


def of(action: str, error: BaseException, *, transient: bool) -> HubshipError:
    """Return the error to show. `action` completes "Cannot ...", and `transient` says whether it was retried."""
    if isinstance(error, OfflineModeIsEnabled):
        return ServiceError(f"Cannot {action}: HF_HUB_OFFLINE is set.", "Unset it.")
    if isinstance(error, OIDCError):
        return ServiceError(f"Cannot {action}: {brief(error)}", "Check HF_OIDC_RESOURCE, or unset it.")
    if isinstance(error, RevisionNotFoundError):
        return InputError(f"Cannot {action}: the repo has no such revision.", "Give a commit, tag or branch of it.")
    if isinstance(error, StorageRefusedError):
        return RefusedError(
            f"Cannot {action}: the Hub's Xet storage refused ({error}).",
            "Check that no proxy blocks it, and run the command again. HF_HUB_DISABLE_XET=1 takes another route.",
        )
    if isinstance(error, HfHubHTTPError):
        return _refusal(action, error)
    if isinstance(error, RateLimitError) or (isinstance(error, TransientError) and error.wait):
        kind = QuotaError if isinstance(error, RateLimitError) else ServiceError
        return kind(f"Cannot {action}: {brief(error)}.", f"Run the same command again {_when(error.wait)}. {_AGAIN}")
    reason = error if isinstance(error, TransientError) else f"the Hub gave no usable answer ({brief(error)})"
    return (UnreachableError if transient else ServiceError)(
        f"Cannot {action}: {brief(reason)}.",
        "Check the network and HF_ENDPOINT, then run the command again; finished stages are cached.",
    )


def _refusal(action: str, error: HfHubHTTPError) -> HubshipError:
    status, path, said = error.response.status_code, error.response.url.path, error.server_message
    cause = f"Cannot {action}: the Hub refused (HTTP {status}{f': {brief(said)}' if said else ''})."
    if status == 402 or re.search(r"(?i)storage (limit|quota|space)", said or ""):
        remedy = "The account has reached a limit of its plan. Raise it, free some storage, or wait until it resets."
        return QuotaError(cause, f"{remedy} Then run the same command again. {_AGAIN}")

    remedy = "Check that HF_TOKEN is valid and has this right, and that no proxy or mirror blocks the repo."
    if isinstance(error, GatedRepoError):
        page = re.sub(r"/api(/models)?(?=/)|/(resolve|tree|revision|auth-check)\b.*", "", path)
        remedy = f"It is gated: ask for access at {constants.ENDPOINT}{page}, and set HF_TOKEN or PIPELINE_READ_TOKEN."
    elif isinstance(error, RepositoryNotFoundError):
        return UnknownRepoError(cause, remedy)
    elif isinstance(error, DisabledRepoError):
        remedy = "The Hub has disabled this repo. Choose another."
    elif isinstance(error, RemoteEntryNotFoundError):
        remedy = "The repo has no such file at this commit. Check the file's name and the revision."
    elif path.endswith("/oauth/token"):
        remedy = "Check that the repo exists, and that its settings name this workflow as a trusted publisher."
        if os.environ.get("GITHUB_REF_TYPE") == "tag":
            remedy += " This job runs from a git tag, so that publisher must have no `branch` claim."
    elif path.endswith("/validate-yaml") and status == 400:
        remedy = "Correct that entry of the card: the licence with --license, or a maintainer's edit on the Hub."
    elif status == 404:
        remedy = "Check HF_ENDPOINT, and that no proxy or mirror blocks the repo."
    elif status not in (401, 403):
        remedy = "Correct what the Hub names, and run the command again."
    return RefusedError(cause, remedy)


def _when(wait: float | None) -> str:
    if not wait or wait > _YEAR:
        return "in a few minutes" if not wait else "later"
    length = f"{wait / 3600:.0f} hours" if wait > 5400 else f"{wait / 60:.0f} minutes" if wait > 90 else f"{wait:.0f} s"
    return f"in {length}, after {datetime.now(UTC) + timedelta(seconds=wait + 59):%Y-%m-%d %H:%M} UTC"


def brief(message: object) -> str:
    """Return the message on one line, without any token."""
    return (" ".join(credentials.redact(str(message)).split()) or type(message).__name__)[:400]

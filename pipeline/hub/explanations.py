"""Turns a failed request into an error that gives the server's own reason and a remedy that fits it."""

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

_RERUN_IS_CHEAP = "Finished stages are cached, and a release that is already published makes no new commit."
_YEAR = 365 * 86400


def explain(action: str, error: BaseException, *, transient: bool) -> HubshipError:
    """Return the error to show to the user for a failed request.

    `action` completes the sentence "Cannot ...". `transient` says whether the failure is of a kind that is retried.
    """
    if isinstance(error, OfflineModeIsEnabled):
        return ServiceError(f"Cannot {action}: HF_HUB_OFFLINE is set.", "Unset it.")
    if isinstance(error, OIDCError):
        return ServiceError(f"Cannot {action}: {one_line(error)}", "Check HF_OIDC_RESOURCE, or unset it.")
    if isinstance(error, RevisionNotFoundError):
        return InputError(f"Cannot {action}: the repo has no such revision.", "Give a commit, tag or branch of it.")
    if isinstance(error, StorageRefusedError):
        return RefusedError(
            f"Cannot {action}: the Hub's Xet storage refused ({error}).",
            "Check that no proxy blocks it, and run the command again. HF_HUB_DISABLE_XET=1 transfers without Xet.",
        )
    if isinstance(error, HfHubHTTPError):
        return _explain_refusal(action, error)
    if isinstance(error, RateLimitError) or (isinstance(error, TransientError) and error.wait):
        error_type = QuotaError if isinstance(error, RateLimitError) else ServiceError
        remedy = f"Run the same command again {_retry_time(error.wait)}. {_RERUN_IS_CHEAP}"
        return error_type(f"Cannot {action}: {one_line(error)}.", remedy)
    reason = error if isinstance(error, TransientError) else f"the Hub gave no usable answer ({one_line(error)})"
    return (UnreachableError if transient else ServiceError)(
        f"Cannot {action}: {one_line(reason)}.",
        "Check the network and HF_ENDPOINT, then run the command again; finished stages are cached.",
    )


def _explain_refusal(action: str, error: HfHubHTTPError) -> HubshipError:
    """Return the error for an HTTP status that another attempt would not change."""
    status, path, reason = error.response.status_code, error.response.url.path, error.server_message
    cause = f"Cannot {action}: the Hub refused (HTTP {status}{f': {one_line(reason)}' if reason else ''})."
    if status == 402 or re.search(r"(?i)storage (limit|quota|space)", reason or ""):
        remedy = "The account has reached a limit of its plan. Raise it, free some storage, or wait until it resets."
        return QuotaError(cause, f"{remedy} Then run the same command again. {_RERUN_IS_CHEAP}")

    remedy = "Check that HF_TOKEN is valid and has this permission, and that no proxy or mirror blocks the repo."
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
        remedy = "Correct that entry of the card: set the licence with --license, or fix the README.md on the Hub."
    elif status == 404:
        remedy = "Check HF_ENDPOINT, and that no proxy or mirror blocks the repo."
    elif status not in (401, 403):
        remedy = "Correct what the Hub names, and run the command again."
    return RefusedError(cause, remedy)


def _retry_time(wait: float | None) -> str:
    """Return the words that say when to try again, given the seconds that the Hub asked to wait."""
    if not wait:
        return "in a few minutes"
    if wait > _YEAR:
        return "later"
    length = f"{wait / 3600:.0f} hours" if wait > 5400 else f"{wait / 60:.0f} minutes" if wait > 90 else f"{wait:.0f} s"
    # Adding 59 seconds rounds the time up to the minute that is shown.
    return f"in {length}, after {datetime.now(UTC) + timedelta(seconds=wait + 59):%Y-%m-%d %H:%M} UTC"


def one_line(message: object) -> str:
    """Return the message on one line of at most 400 characters, with every token redacted."""
    return (" ".join(credentials.redact(str(message)).split()) or type(message).__name__)[:400]

"""Every request goes through `call`: bounded retries, and failures in plain words."""

import json
import os
import re
from collections.abc import Callable

import tenacity
from huggingface_hub import HfApi, constants
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
    OIDCError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
    RevisionResolutionError,
)
from huggingface_hub.utils import httpx

from pipeline.errors import HubshipError, InputError, ServiceError, UnknownRepoError, UnreachableError
from pipeline.hub import credentials, session
from pipeline.hub.session import TransientError
from pipeline.progress import log

ATTEMPTS = 5
FIRST_WAIT = 1.0  # seconds; it doubles
MAX_WAITING = 300  # seconds in all, for one call; the length of the Hub's usual rate-limit window

# Xet and LFS report a failed transfer as RuntimeError, and a rejected card or an HTML reply is a ValueError.
_FAILURES = (
    TransientError, httpx.HTTPError, ConnectionError, RuntimeError, ValueError,
    LocalEntryNotFoundError, RevisionResolutionError, OIDCError,
)  # fmt: skip


def reader() -> HfApi:
    return HfApi(library_name="hubship", token=credentials.to_read() or False)


def writer() -> HfApi:
    return HfApi(library_name="hubship", token=call("get a token", credentials.to_write) or False)


def may_write() -> bool:
    return bool(credentials.trusted_repo() if os.environ.get("HF_OIDC_RESOURCE") else writer().token)


def call[T](action: str, request: Callable[[], T]) -> T:
    """`request` must be safe to repeat. `action` completes "Cannot ..."."""

    def announce(state: tenacity.RetryCallState) -> None:
        log.info("  cannot %s: %s; trying again in %.0f s", action, _brief(_last(state)), state.upcoming_sleep)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: _is_transient(_root(error))),
        wait=lambda state: max(getattr(_last(state), "wait", 0) or 0, FIRST_WAIT * 2 ** (state.attempt_number - 1)),
        stop=lambda state: state.attempt_number >= ATTEMPTS or state.idle_for + state.upcoming_sleep > MAX_WAITING,
        before_sleep=announce,
        reraise=True,
    )
    try:
        with session.guarded():
            return retrying(request)
    except _FAILURES as error:
        # No chain: the original's text is the server's, and may quote the token.
        raise _explain(action, _root(error)) from None


def _last(state: tenacity.RetryCallState) -> BaseException | None:
    error = state.outcome and state.outcome.exception()
    return _root(error) if error else None


def _root(error: BaseException) -> BaseException:
    # A refused download surfaces as "check your connection", with the real answer as its cause.
    telling = HfHubHTTPError | OfflineModeIsEnabled | httpx.TransportError | HubshipError
    while not isinstance(error, telling) and error.__cause__:
        error = error.__cause__
    return error


def _is_transient(error: BaseException) -> bool:
    broken = TransientError | httpx.TransportError | json.JSONDecodeError | ConnectionError | RuntimeError
    return isinstance(error, broken) and not isinstance(error, OfflineModeIsEnabled | httpx.UnsupportedProtocol)


def _explain(action: str, error: BaseException) -> HubshipError:
    if isinstance(error, OfflineModeIsEnabled):
        return ServiceError(f"Cannot {action}: HF_HUB_OFFLINE is set.", "Unset it.")
    if isinstance(error, OIDCError):
        return ServiceError(f"Cannot {action}: {_brief(error)}", "Check HF_OIDC_RESOURCE, or unset it.")
    if isinstance(error, TransientError) and error.wait:
        return ServiceError(
            f"Cannot {action}: {error}, and asks for a wait of {error.wait:.0f} s.",
            f"hubship waits at most {MAX_WAITING} s in all. Run the command again later; finished stages are cached.",
        )
    if not isinstance(error, HfHubHTTPError):
        reason = error if isinstance(error, TransientError) else f"the Hub gave no usable answer ({_brief(error)})"
        return (UnreachableError if _is_transient(error) else ServiceError)(
            f"Cannot {action}: {_brief(reason)}.",
            "Check the network and HF_ENDPOINT, then run the command again; finished stages are cached.",
        )
    if isinstance(error, RevisionNotFoundError):
        return InputError(f"Cannot {action}: the repo has no such revision.", "Give a commit, tag or branch of it.")

    remedy = "Check that HF_TOKEN is valid and has this right, and that no proxy or mirror blocks the repo."
    if isinstance(error, GatedRepoError):
        page = re.sub(r"/api(/models)?(?=/)|/(resolve|tree|revision|auth-check)\b.*", "", error.response.url.path)
        remedy = f"It is gated: ask for access at {constants.ENDPOINT}{page}, and set HF_TOKEN or PIPELINE_READ_TOKEN."
    elif error.response.url.path.endswith("/oauth/token"):
        remedy = "Check that the repo exists, and that its settings name this workflow as a trusted publisher."
    elif error.response.status_code not in (401, 403, 404):
        remedy = "Correct what it names; for a card's metadata, check --license."
    said = f": {_brief(error.server_message)}" if error.server_message else ""
    unknown = isinstance(error, RepositoryNotFoundError) and not isinstance(error, GatedRepoError)
    return (UnknownRepoError if unknown else ServiceError)(
        f"Cannot {action}: the Hub refused (HTTP {error.response.status_code}{said}).", remedy
    )


def _brief(message: object) -> str:
    return (" ".join(credentials.redact(str(message)).split()) or type(message).__name__)[:300]

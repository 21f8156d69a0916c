"""Every request goes through `call`: bounded retries, and failures in plain words."""

import json
import os
from collections.abc import Callable

import tenacity
from huggingface_hub import HfApi
from huggingface_hub.errors import (
    HfHubHTTPError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
    OIDCError,
    RevisionResolutionError,
)
from huggingface_hub.utils import httpx

from pipeline.core.errors import HubshipError
from pipeline.core.progress import log
from pipeline.hub import credentials, explanations, session, xet
from pipeline.hub.session import TransientError

ATTEMPTS = 5
FIRST_WAIT = 1.0  # seconds; it doubles
MAX_WAITING = 300  # seconds in all, for one call; the length of the Hub's usual rate-limit window

# Xet and LFS report a failed transfer as RuntimeError, and a rejected card or an HTML reply is a ValueError.
_FAILURES = (
    TransientError, httpx.HTTPError, ConnectionError, RuntimeError, ValueError,
    LocalEntryNotFoundError, RevisionResolutionError, OIDCError, xet.StorageRefusedError,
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
        reason = explanations.brief(_last(state))
        log.info("  cannot %s: %s; trying again in %.0f s", action, reason, state.upcoming_sleep)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: _is_transient(_root(error))),
        wait=lambda state: max(getattr(_last(state), "wait", 0) or 0, FIRST_WAIT * 2 ** (state.attempt_number - 1)),
        stop=lambda state: state.attempt_number >= ATTEMPTS or state.idle_for + state.upcoming_sleep > MAX_WAITING,
        before_sleep=announce,
        reraise=True,
    )
    try:
        with session.guarded():
            return retrying(xet.with_reasons()(request))
    except _FAILURES as error:
        # No chain: the original's text is the server's, and may quote the token.
        raise explanations.of(action, _root(error), transient=_is_transient(_root(error))) from None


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

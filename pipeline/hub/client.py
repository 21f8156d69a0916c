"""Every request goes through `call`, which retries it within limits and explains a failure in plain words."""

import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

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
FIRST_WAIT = 1.0  # seconds before the first retry; each further wait is twice as long
MAX_WAITING = 300  # seconds that one call may wait in total, which is the Hub's usual rate-limit window

# Xet and LFS report a failed transfer as RuntimeError, and a rejected card or an HTML reply is a ValueError.
_FAILURES = (
    TransientError, httpx.HTTPError, ConnectionError, RuntimeError, ValueError,
    LocalEntryNotFoundError, RevisionResolutionError, OIDCError, xet.StorageRefusedError,
)  # fmt: skip


def reader() -> HfApi:
    """Return a client for reading sources and datasets. It is anonymous if there is no token."""
    return HfApi(library_name="hubship", token=credentials.read_token() or False)


def writer() -> HfApi:
    """Return a client that uses the publishing token. It is anonymous if there is none."""
    return HfApi(library_name="hubship", token=call("get a token", credentials.write_token) or False)


def has_write_credentials() -> bool:
    """Return whether there are credentials to publish with, without checking what they permit."""
    return bool(credentials.trusted_repo() if os.environ.get("HF_OIDC_RESOURCE") else writer().token)


def call[T](action: str, request: Callable[[], T]) -> T:
    """Return the result of `request`, retrying transient failures. A final failure is raised as a `HubshipError`.

    `request` must be safe to repeat. `action` completes the sentence "Cannot ..." in messages.
    """

    def log_retry(state: tenacity.RetryCallState) -> None:
        reason = explanations.one_line(_last_error(state))
        log.info("  cannot %s: %s; trying again in %.0f s", action, reason, state.upcoming_sleep)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        wait=_seconds_to_wait,
        stop=lambda state: state.attempt_number >= ATTEMPTS or state.idle_for + state.upcoming_sleep > MAX_WAITING,
        before_sleep=log_retry,
        reraise=True,
    )
    try:
        with session.guarded():
            return retrying(xet.with_reasons()(request))
    except _FAILURES as error:
        # The original error is not chained, because its text comes from the server and may quote the token.
        raise explanations.explain(action, _root_cause(error), transient=_is_transient(error)) from None


def in_parallel[T](fetch: Callable[[str], T], names: Sequence[str]) -> dict[str, T]:
    """Return `fetch(name)` for each name, running up to eight at a time."""
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(names, pool.map(fetch, names), strict=True))


def _seconds_to_wait(state: tenacity.RetryCallState) -> float:
    """Return the exponential backoff, or the wait that the Hub asked for if that is longer."""
    requested = getattr(_last_error(state), "wait", None) or 0.0
    return max(requested, FIRST_WAIT * 2.0 ** (state.attempt_number - 1))


def _last_error(state: tenacity.RetryCallState) -> BaseException | None:
    """Return the root cause of the latest attempt's failure."""
    error = state.outcome.exception() if state.outcome else None
    return _root_cause(error) if error else None


def _root_cause(error: BaseException) -> BaseException:
    """Follow the chain of causes to the first error that says what really happened.

    For example, huggingface_hub reports a refused download as "check your connection", with the Hub's answer as its
    cause.
    """
    informative = HfHubHTTPError | OfflineModeIsEnabled | httpx.TransportError | HubshipError
    while not isinstance(error, informative) and error.__cause__:
        error = error.__cause__
    return error


def _is_transient(error: BaseException) -> bool:
    """Return whether another attempt might succeed, judging by the root cause of `error`."""
    retryable = TransientError | httpx.TransportError | json.JSONDecodeError | ConnectionError | RuntimeError
    cause = _root_cause(error)
    return isinstance(cause, retryable) and not isinstance(cause, OfflineModeIsEnabled | httpx.UnsupportedProtocol)

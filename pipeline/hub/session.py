"""Takes over retrying from huggingface_hub, which sets no timeouts, retries only some requests and caps no wait."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

from huggingface_hub import get_session
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import hf_raise_for_status, httpx, parse_ratelimit_headers

from pipeline.core.errors import MovedError

LONGEST_TIMEOUT = 86_400.0  # A mirror may ask for years, which overflows as the client connects.
TIMEOUTS = {"connect": 15.0, "read": 60.0, "write": 60.0, "pool": 60.0}
_SECONDS_PER = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}

_lock = threading.Lock()
_active_calls = 0


class TransientError(Exception):
    """The request failed in a way that is worth another attempt.

    huggingface_hub does not know this type, so it lets the error through at once instead of retrying.
    """

    def __init__(self, reason: str, wait: float | None = None) -> None:
        super().__init__(reason)
        self.wait = wait  # seconds that the Hub asked to wait, if it said so


class RateLimitError(TransientError):
    """The Hub answered with HTTP 429."""


@contextmanager
def guarded() -> Iterator[None]:
    """Route the requests of huggingface_hub's HTTP session through `_send` while the block runs.

    The session is shared with the calling program, so it is restored as soon as no request of hubship's is running.
    """
    global _active_calls
    with _lock:
        session: Any = get_session()
        if "send" not in vars(session):
            session.send = partial(_send, session.send)
        _active_calls += 1
    try:
        yield
    finally:
        with _lock:
            _active_calls -= 1
            if not _active_calls:
                del session.send


def _send(send: Callable[..., Any], request: Any, **options: Any) -> Any:
    """Send a request with timeouts, and raise `TransientError` for a failure that is worth another attempt.

    A write is never redirected to another repo: that raises `MovedError`.
    """
    given = request.extensions.get("timeout", {})  # a download's come from the HF_HUB_*_TIMEOUT variables
    request.extensions["timeout"] = {
        phase: min(given.get(phase) or seconds, LONGEST_TIMEOUT) for phase, seconds in TIMEOUTS.items()
    }
    target_repo = _repo_in(request.url.path) if request.method == "POST" else None
    first_options = options | {"follow_redirects": False} if target_repo else options
    try:
        response = send(request, **first_options)
        if target_repo and response.next_request:
            response.close()
            if (new_repo := _repo_in(response.next_request.url.path)) and new_repo.lower() != target_repo.lower():
                raise MovedError.of(target_repo, new_repo)
            response = send(response.next_request, **options)
        if not _is_transient(response):
            return response
        message = _server_message(response)
    except (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError) as error:
        raise TransientError(f"the Hub is unreachable: {str(error) or type(error).__name__}") from None
    response.close()
    raise transient_error(response.status_code, message, response.headers)


def _repo_in(path: str) -> str | None:
    """Return the model repo that an API or git URL path refers to, if any."""
    found = re.search(r"/api/models/([^/]+/[^/]+)|/([^/]+/[^/]+)\.git/", path)
    return (found[1] or found[2]) if found else None


def is_transient_status(status: int) -> bool:
    """Return whether a request that got this HTTP status is worth another attempt."""
    return status in (408, 412, 429) or status >= 500


def _is_transient(response: Any) -> bool:
    """Return whether the response is a failure worth retrying, including a 409 for an operation in progress."""
    status = response.status_code
    return is_transient_status(status) or (status == 409 and b"conflicting operation" in response.read())


def _server_message(response: Any) -> str:
    """Return the reason that the server gave for a failure, in a header or in a body that is not a web page."""
    response.read()
    with suppress(AttributeError, TypeError, ValueError):  # a body that the library cannot make sense of
        try:
            hf_raise_for_status(response)
        except HfHubHTTPError as error:
            return error.server_message or ""
    return ""


def transient_error(status: int, message: str, headers: Any) -> TransientError:
    """Return the error to raise for a failed response that is worth another attempt."""
    if status == 412:
        return TransientError("someone else committed to the repo meanwhile")
    answer = f"HTTP {status}: {message}" if message else f"HTTP {status}"
    wait = _wait_in_headers(headers)
    if status == 429:
        return RateLimitError(f"the Hub limits the rate ({answer})", wait or _wait_in_message(message))
    return TransientError(f"the Hub failed ({answer})", wait)


def _wait_in_headers(headers: Any) -> float | None:
    """Return the seconds to wait according to `Retry-After` or an exhausted rate limit, if there is either."""
    value = headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return float(value)
    with suppress(ValueError, OverflowError):
        return max(0.0, float(parsedate_to_datetime(value).timestamp() - time.time()))
    limit = parse_ratelimit_headers(headers)
    return limit.reset_in_seconds if limit and not limit.remaining else None


def _wait_in_message(message: str) -> float | None:
    """Return the seconds to wait according to the message about a spent quota, since no header gives them.

    If the message names no wait, return the length of the quota's period.
    """
    if found := re.search(rf"retry [a-z ]*?in [a-z ]*?(\d*) ?({'|'.join(_SECONDS_PER)})", message):
        return int(found[1] or 1) * _SECONDS_PER[found[2]]
    found = re.search(r"per (hour|day)|(hour)ly quota", message)
    return _SECONDS_PER[found[1] or found[2]] if found else None

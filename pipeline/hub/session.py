"""Takes retrying away from huggingface_hub, which sets no timeouts, retries only some requests, and caps no wait."""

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

TIMEOUTS = {"connect": 15.0, "read": 60.0, "write": 60.0, "pool": 60.0}
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}

_lock = threading.Lock()
_users = 0


class TransientError(Exception):
    """Worth another attempt. The library knows no such type, so it lets this through at once."""

    def __init__(self, reason: str, wait: float | None = None) -> None:
        super().__init__(reason)
        self.wait = wait  # seconds, where the Hub names them


class RateLimitError(TransientError):
    """The Hub answered 429."""


@contextmanager
def guarded() -> Iterator[None]:
    """The session is shared with the calling program, so it is changed only while a request of ours runs."""
    global _users
    with _lock:
        session: Any = get_session()
        if "send" not in vars(session):
            session.send = partial(_send, session.send)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                del session.send


def _send(send: Callable[..., Any], request: Any, **options: Any) -> Any:
    given = request.extensions.get("timeout", {})  # for a download, by the Hub's own variables
    request.extensions["timeout"] = {phase: given.get(phase) or seconds for phase, seconds in TIMEOUTS.items()}
    written_to = _repo_in(request.url.path) if request.method == "POST" else None
    try:
        response = send(request, **options | ({"follow_redirects": False} if written_to else {}))
        if written_to and response.next_request:
            response.close()
            if (new := _repo_in(response.next_request.url.path)) and new.lower() != written_to.lower():
                raise MovedError.of(written_to, new)
            response = send(response.next_request, **options)
        if not _is_transient(response):
            return response
        said = _server_message(response)
    except (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError) as error:
        raise TransientError(f"the Hub is unreachable: {str(error) or type(error).__name__}") from None
    response.close()
    raise transient_error(response.status_code, said, response.headers)


def _repo_in(path: str) -> str | None:
    found = re.search(r"/api/models/([^/]+/[^/]+)|/([^/]+/[^/]+)\.git/", path)
    return found and (found[1] or found[2])


def is_transient_status(status: int) -> bool:
    return status in (408, 412, 429) or status >= 500


def _is_transient(response: Any) -> bool:
    status = response.status_code
    return is_transient_status(status) or (status == 409 and b"conflicting operation" in response.read())


def _server_message(response: Any) -> str:
    """Return the reason that the server gave for a failure, in a header or in a body that is no web page."""
    response.read()
    with suppress(AttributeError, TypeError, ValueError):  # a body that the library cannot make sense of
        try:
            hf_raise_for_status(response)
        except HfHubHTTPError as error:
            return error.server_message or ""
    return ""


def transient_error(status: int, said: str, headers: Any) -> TransientError:
    """Return the error for a response that a later attempt may not get."""
    if status == 412:
        return TransientError("someone else committed to the repo meanwhile")
    answer = f"HTTP {status}: {said}" if said else f"HTTP {status}"
    if status == 429:
        return RateLimitError(f"the Hub limits the rate ({answer})", asked_wait(headers) or _wait_in_words(said))
    return TransientError(f"the Hub failed ({answer})", asked_wait(headers))


def asked_wait(headers: Any) -> float | None:
    value = headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return float(value)
    with suppress(ValueError, OverflowError):
        return max(0.0, float(parsedate_to_datetime(value).timestamp() - time.time()))
    limit = parse_ratelimit_headers(headers)
    return limit.reset_in_seconds if limit and not limit.remaining else None


def _wait_in_words(said: str) -> float | None:
    """Return the wait that the text of a spent quota names, or else the quota's period. No header has it."""
    if found := re.search(rf"retry [a-z ]*?in [a-z ]*?(\d*) ?({'|'.join(_UNITS)})", said):
        return int(found[1] or 1) * _UNITS[found[2]]
    found = re.search(r"per (hour|day)|(hour)ly quota", said)
    return _UNITS[found[1] or found[2]] if found else None

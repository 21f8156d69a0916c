"""Takes retrying away from huggingface_hub, which sets no timeouts, retries only some requests, and caps no wait."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

from huggingface_hub import get_session
from huggingface_hub.utils import httpx, parse_ratelimit_headers

TIMEOUTS = {"connect": 15.0, "read": 60.0, "write": 60.0, "pool": 60.0}

_lock = threading.Lock()
_users = 0


class TransientError(Exception):
    """Worth another attempt. The library knows no such type, so it lets this through at once."""

    def __init__(self, reason: str, wait: float | None = None) -> None:
        super().__init__(reason)
        self.wait = wait  # seconds, where the Hub names them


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
    try:
        response = send(request, **options)
    except (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError) as error:
        raise TransientError(f"the Hub is unreachable: {str(error) or type(error).__name__}") from None
    status = response.status_code
    if status == 412:
        reason = "someone else committed to the repo meanwhile"
    elif status in (408, 429) or status >= 500 or (status == 409 and b"conflicting operation" in response.read()):
        reason = f"the Hub {'limits the rate' if status == 429 else 'failed'} (HTTP {status})"
    else:
        return response
    response.close()
    raise TransientError(reason, asked_wait(response.headers))


def asked_wait(headers: Any) -> float | None:
    value = headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return float(value)
    with suppress(ValueError, OverflowError):
        return max(0.0, float(parsedate_to_datetime(value).timestamp() - time.time()))
    limit = parse_ratelimit_headers(headers)
    return limit.reset_in_seconds if limit and not limit.remaining else None

"""The Hub client, its token, and its failures in plain words."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from huggingface_hub import HfApi, constants, get_session, get_token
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

from pipeline.errors import HubshipError, InputError, ServiceError, UnknownRepoError

TIMEOUTS = {"connect": 15.0, "read": 120.0, "write": 120.0, "pool": 120.0}

_FAILURES = (httpx.HTTPError, ConnectionError, LocalEntryNotFoundError, RevisionResolutionError)


def token() -> str | None:
    try:
        found = get_token()
    except (OIDCError, httpx.HTTPError) as error:  # with HF_OIDC_RESOURCE set, this is a request
        raise ServiceError(f"Cannot get a token: {error}", "Check HF_OIDC_RESOURCE, or unset it.") from None
    if found and not (found.isascii() and found.isprintable() and " " not in found):
        # The HTTP library would reject it with an error that quotes it.
        raise InputError("The Hub token holds a space or an unusual character.", "Copy it again into HF_TOKEN.")
    return found


def api() -> HfApi:
    return HfApi(library_name="hubship")


def _add_timeouts(request: Any) -> None:
    # huggingface_hub sets none on most requests, and would wait for ever.
    given = request.extensions.get("timeout", {})
    request.extensions["timeout"] = {phase: given.get(phase) or seconds for phase, seconds in TIMEOUTS.items()}


@contextmanager
def attempting(action: str, *also: type[Exception]) -> Iterator[None]:
    """Wraps every request: adds timeouts, and reports a failure to `action`. `also` lists further failure types."""
    token()
    hooks = get_session().event_hooks["request"]
    if _add_timeouts not in hooks:
        hooks.append(_add_timeouts)
    failures: tuple[type[Exception], ...] = (*_FAILURES, *also)
    try:
        yield
    except failures as error:
        # No chain: the original's text is the server's, and may quote the token.
        raise _explain(action, error) from None


def _explain(action: str, error: BaseException) -> HubshipError:
    # A refused download surfaces as "check your connection", with the real answer as its cause.
    while not isinstance(error, HfHubHTTPError | OfflineModeIsEnabled) and error.__cause__:
        error = error.__cause__
    if isinstance(error, OfflineModeIsEnabled):
        return ServiceError(f"Cannot {action}: HF_HUB_OFFLINE is set.", "Unset it.")
    if not isinstance(error, HfHubHTTPError):
        return ServiceError(
            f"Cannot {action}: the Hub is unreachable or gave no usable answer ({_brief(error)}).",
            "Check the network and HF_ENDPOINT, then run the command again.",
        )
    if isinstance(error, RevisionNotFoundError):
        return InputError(f"Cannot {action}: the repo has no such revision.", "Give a commit, tag or branch of it.")

    status = error.response.status_code
    if isinstance(error, GatedRepoError):
        page = re.sub(r"/api(/models)?(?=/)|/(resolve|tree|revision|auth-check)\b.*", "", error.response.url.path)
        remedy = f"It is gated: ask for access at {constants.ENDPOINT}{page}, and set HF_TOKEN."
    elif status in (401, 403, 404):
        remedy = "Check that HF_TOKEN is valid and has this right, and that no proxy or mirror blocks the repo."
    elif status == 412:
        remedy = "Someone else committed to the repo meanwhile. Run the command again."
    else:
        remedy = "Run the command again later; finished stages are cached."
    said = f": {_brief(error.server_message)}" if error.server_message else ""
    verb = "refused" if status < 500 else "failed"
    unknown = isinstance(error, RepositoryNotFoundError) and not isinstance(error, GatedRepoError)
    return (UnknownRepoError if unknown else ServiceError)(
        f"Cannot {action}: the Hub {verb} (HTTP {status}{said}).", remedy
    )


def _brief(message: object) -> str:
    text = " ".join(str(message).split()) or type(message).__name__
    secret = get_token()
    return (text.replace(secret, "***") if secret else text)[:300]

"""The token that writes, the token that reads, and keeping both out of every message."""

import os

from huggingface_hub import get_token

from pipeline.core.errors import InputError

READ_TOKEN = "PIPELINE_READ_TOKEN"

_SECRET_VARIABLES = (READ_TOKEN, "HF_TOKEN", "HF_OIDC_ID_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN")
_seen: set[str] = set()


def trusted_repo() -> str | None:
    """The one repo that trusted publishing gives this job. A resource without a slash is a user, and only reads."""
    resource = os.environ.get("HF_OIDC_RESOURCE", "")
    return resource if resource.count("/") == 1 else None


def to_write() -> str | None:
    """With trusted publishing or an expired login this is a request, so it belongs inside `client.call`."""
    return _checked(get_token())


def to_read() -> str | None:
    """For sources and datasets. A trusted publisher's token opens its own repo only."""
    own = os.environ.get(READ_TOKEN, "").strip()
    return _checked(own or (os.environ.get("HF_TOKEN", "").strip() if trusted_repo() else get_token()))


def _checked(token: str | None) -> str | None:
    if not token:
        return None
    _seen.add(token)
    if not (token.isascii() and token.isprintable() and " " not in token):
        # The HTTP library would reject it with an error that quotes it.
        raise InputError("A Hub token holds a space or an unusual character.", "Copy it again.")
    return token


def redact(text: str) -> str:
    secrets = _seen | {os.environ.get(name, "").strip() for name in _SECRET_VARIABLES}
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text

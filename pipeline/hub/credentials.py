"""Finds the tokens for reading and for publishing, and keeps both out of every message."""

import os

from huggingface_hub import get_token

from pipeline.core.errors import InputError

READ_TOKEN = "PIPELINE_READ_TOKEN"

_SECRET_VARIABLES = (READ_TOKEN, "HF_TOKEN", "HF_OIDC_ID_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN")
_seen_tokens: set[str] = set()


def trusted_repo() -> str | None:
    """Return the one repo that trusted publishing lets this job write to, if any.

    An `HF_OIDC_RESOURCE` without a slash names a user, and its token can only read.
    """
    resource = os.environ.get("HF_OIDC_RESOURCE", "")
    return resource if resource.count("/") == 1 else None


def write_token() -> str | None:
    """Return the token to publish with, if there is one.

    With trusted publishing or an expired login this makes a request, so call it inside `client.call`.
    """
    return _checked(get_token())


def read_token() -> str | None:
    """Return the token for reading sources and datasets, if there is one.

    A trusted publisher's token is never used here, because it gives access to its own repo only.
    """
    if token := os.environ.get(READ_TOKEN, "").strip():
        return _checked(token)
    return _checked(os.environ.get("HF_TOKEN", "").strip() if trusted_repo() else get_token())


def _checked(token: str | None) -> str | None:
    """Return the token, after noting it for `redact`. Raise if it cannot be sent in a header."""
    if not token:
        return None
    _seen_tokens.add(token)
    if not (token.isascii() and token.isprintable() and " " not in token):
        # The HTTP library would reject it with an error that quotes it.
        raise InputError("A Hub token holds a space or an unusual character.", "Copy it again.")
    return token


def redact(text: str) -> str:
    """Return the text with every known token replaced by `***`."""
    secrets = _seen_tokens | {os.environ.get(name, "").strip() for name in _SECRET_VARIABLES}
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text

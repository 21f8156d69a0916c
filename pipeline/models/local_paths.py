"""Keep the local paths that training scripts leave in a model's settings out of its release."""

import re
from collections.abc import Mapping
from typing import Any

_PATH = re.compile(r"(/|~/|\.\.?[/\\]|[A-Za-z]:[/\\]|\\\\|file:)\S")
_PATH_KEY = re.compile(r"(.*_)?(path|dir|file|folder|root)s?")
_LABEL_MAPS = ("id2label", "label2id")  # These are kept whole, since Open Images has classes such as /m/01yrx.


def without(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings without the entries that hold a path, at any depth. No network depends on one."""
    return {
        key: without(value) if isinstance(value, Mapping) and key not in _LABEL_MAPS else value
        for key, value in settings.items()
        if not _holds_a_path(str(key), value)
    }


def _holds_a_path(key: str, value: Any) -> bool:
    if isinstance(value, list):
        return any(_holds_a_path(key, item) for item in value)
    return isinstance(value, str) and bool(_PATH.match(value) or _PATH_KEY.fullmatch(key))

"""Checks for optional libraries, and tells a user who lacks one how to install it."""

import sys
from importlib.util import find_spec

from pipeline.core.errors import InputError

# These have no build for a later Python, so the extras in pyproject.toml leave them out there.
_ONLY_ON_3_14 = ("h5py", "onnxruntime", "ray")


def command(extra: str) -> str:
    """Return the words that tell a user how to install an extra."""
    return f'`pip install ".[{extra}]"` in hubship\'s checkout'


def require(purpose: str, *libraries: str, extra: str) -> None:
    """Raise unless all these libraries of `extra` are installed. None of them is imported.

    `purpose` names the feature that needs them, and starts the error message.
    """
    missing = [library for library in libraries if not find_spec(library)]
    major, minor = sys.version_info[:2]
    if (major, minor) > (3, 14) and (unbuilt := [library for library in missing if library in _ONLY_ON_3_14]):
        raise InputError(
            f"{purpose} needs Python 3.14, because {unbuilt[0]} has no build for Python {major}.{minor}.",
            "Get Python 3.14 from python.org or with `uv python install 3.14`. Make an environment with "
            f"`python3.14 -m venv .venv-3.14`, activate it, and run {command(extra)}.",
        )
    if missing:
        raise InputError(f"{purpose} needs {missing[0]}, which is not installed.", f"Run {command(extra)}.")

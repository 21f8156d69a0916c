"""Finds the name by which the user started hubship."""

import sys
from pathlib import Path


def program() -> str:
    """Return how a suggested command must start. After an install by pipx, only `hubship` is on the PATH."""
    return "hubship" if Path(sys.argv[0]).stem == "hubship" else "python -m pipeline"

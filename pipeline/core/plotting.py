"""Gives every plot the same style and reproducible bytes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# A `$` in a name must not start a formula, and the same data must give the same bytes.
_SETTINGS = {"text.parse_math": False, "font.size": 9, "svg.hashsalt": "", "svg.fonttype": "none"}
_FRAME = {"axes.spines.top": False, "axes.spines.right": False}


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Any]:
    """Yield a matplotlib figure of this size in inches, and save it to `path` when the block ends.

    It uses matplotlib's default style, whatever the user's matplotlibrc says.
    """
    from matplotlib import style  # slow to import
    from matplotlib.figure import Figure

    with style.context(["default", _SETTINGS, _FRAME]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield (fig := Figure(figsize=(width, height), layout="constrained"))
        # Leave out the date or matplotlib's version, which would change the file's bytes.
        fig.savefig(path, dpi=120, metadata={"Date": None} if path.suffix.lower() == ".svg" else {"Software": None})

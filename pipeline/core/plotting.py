"""How every plot is drawn."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# Names are text, whatever they hold, and the same data gives the same bytes.
_SETTINGS = {"text.parse_math": False, "font.size": 9, "svg.hashsalt": "", "svg.fonttype": "none"}
_FRAME = {"axes.spines.top": False, "axes.spines.right": False}


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Any]:
    """Saved to `path` as the block ends, in the default style whatever a user's matplotlibrc says."""
    from matplotlib import style  # slow to import
    from matplotlib.figure import Figure

    with style.context(["default", _SETTINGS, _FRAME]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield (drawn := Figure(figsize=(width, height), layout="constrained"))
        drawn.savefig(path, dpi=120, metadata={"Date": None} if path.suffix.lower() == ".svg" else {"Software": None})

"""Locates the configs and card templates that ship with hubship."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds them inside the package, a checkout beside it.
_ROOT = PACKAGE if (PACKAGE / "configs").is_dir() else PACKAGE.parent
CONFIGS = _ROOT / "configs"
MODEL_CARDS = _ROOT / "model_cards"

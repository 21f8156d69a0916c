"""Settings: `configs/default.yaml`, overridden by recipes, overridden by flags."""

from pipeline.recipe.loading import SUFFIXES, load
from pipeline.recipe.settings import Card, Evaluate, Publish, Recipe

__all__ = ["SUFFIXES", "Card", "Evaluate", "Publish", "Recipe", "load"]

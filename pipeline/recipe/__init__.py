"""Settings: `configs/default.yaml`, overridden by recipes, overridden by flags."""

from pipeline.recipe.loading import SUFFIXES, load
from pipeline.recipe.settings import Card, Configure, Evaluate, Publish, Recipe

__all__ = ["SUFFIXES", "Card", "Configure", "Evaluate", "Publish", "Recipe", "load"]

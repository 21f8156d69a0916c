"""Load the settings: `configs/default.yaml`, overridden by recipes, which flags override in turn."""

from pipeline.recipe.loading import SUFFIXES, load
from pipeline.recipe.settings import Card, Configure, Evaluate, Export, Publish, Recipe

__all__ = ["SUFFIXES", "Card", "Configure", "Evaluate", "Export", "Publish", "Recipe", "load"]

"""The commands that do more than one stage does."""

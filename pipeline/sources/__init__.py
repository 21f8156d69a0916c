"""Turns what a user typed into a model on disk. `kinds` says what can be typed, and `resolving` takes the steps."""

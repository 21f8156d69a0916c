"""Turns photos into a model's input: decodes them ahead of time, and caches their pixels."""

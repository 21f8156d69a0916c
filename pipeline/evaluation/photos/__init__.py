"""Labelled photos: finding a dataset, listing it, choosing a subset, and reading its bytes. Imports no torch."""

"""Finding labelled photos, choosing a subset, and scoring a converted folder on it."""

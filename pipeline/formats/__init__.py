"""Model files of other ecosystems. Nothing here imports torch."""

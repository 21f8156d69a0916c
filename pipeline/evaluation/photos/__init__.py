"""Find a labelled dataset, list its photos, choose a subset and read its bytes. Nothing here imports torch."""

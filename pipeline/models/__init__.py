"""A model on disk: how to load it, its labels and preprocessing, and how to convert it to the other format."""

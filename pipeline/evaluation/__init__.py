"""Score a model on labelled photos: decode them, match the classes, compute the statistics and apply the gate."""

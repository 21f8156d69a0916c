"""From chosen photos and a model to a score: pixels, classes, statistics and the gate."""

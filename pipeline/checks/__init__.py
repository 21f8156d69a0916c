"""Prove with five checks that a model's files equal its source. `suite` runs them."""

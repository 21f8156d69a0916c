"""The five checks that prove a model's files equal to its source. `suite` runs them."""

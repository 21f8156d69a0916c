"""One module per stage, each with a `run` that takes records and returns one. `pipeline.stages.runner` orders them."""

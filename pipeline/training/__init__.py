"""Read the logs, checkpoints and folder that a training run leaves behind. Only checkpoints need torch."""

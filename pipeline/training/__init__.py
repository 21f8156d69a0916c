"""What a training run leaves behind: logs, checkpoints and their folder. Only checkpoints need torch."""

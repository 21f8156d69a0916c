"""The metrics of the tasks, and their intervals."""

"""What a model is for. Each module here, apart from `base`, is one task and assigns its class to `TASK`."""

from pipeline.core import registry
from pipeline.tasks.base import Labels, Task


def of(labels: Labels) -> Task:
    """Return the task of a model whose head has these labels."""
    every: list[Task] = [task(labels) for task in registry.members("tasks", "TASK").values()]
    return registry.most_specific([task for task in every if task.fits()], "The model's task")

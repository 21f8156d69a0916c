"""What a model is for. Each module here but `base` and `records` is one task, and assigns its class to `TASK`."""

from pipeline.core import registry
from pipeline.core.errors import InputError
from pipeline.tasks.base import Labels, Task


def known() -> dict[str, type[Task]]:
    """Return each task's class by its name."""
    return registry.members("tasks", "TASK")


def of(labels: Labels) -> Task:
    """Return the task of a model whose head has these labels."""
    every = [task(labels) for task in known().values()]
    return registry.most_specific([task for task in every if task.fits()], "The model's task")


def with_stated(labels: Labels, stated: str | None) -> Labels:
    """Return the labels as `--task` says they are, and refuse a task that the head or its records rule out."""
    if not stated:
        return labels
    wanted = known()[stated]
    settled = (
        labels if labels.independent is not None else labels.model_copy(update={"independent": wanted.independent})
    )
    if not wanted(settled).fits():
        raise InputError(
            f"--task {stated} needs {wanted.needs}, and the model has {labels.in_words()}.",
            f"Leave --task out, which makes it {of(labels).name}.",
        )
    return settled


def with_dataset(labels: Labels, dataset: str, *, multi_label: bool) -> Labels:
    """Return the labels as those of a dataset show them to be, and refuse a dataset that is for another task."""
    if labels.independent is None and labels.are_known and labels.outputs > 1:
        return labels.model_copy(update={"independent": multi_label})
    task = of(labels)
    if labels.are_known and bool(task.independent) != multi_label:
        has = "any number of labels" if multi_label else "exactly one label"
        raise InputError(
            f"The model is {task.name}, and each photo of {dataset} has {has}.",
            "Give photos with one label each." if multi_label else "Give a table that lists all labels of each photo.",
        )
    return labels

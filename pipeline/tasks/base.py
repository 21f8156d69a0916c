"""What a task is."""

from pipeline.core.records import Record


class Labels(Record):
    outputs: int  # of the head; 0 for a backbone
    label_set: str | None = None
    names: tuple[str, ...] = ()  # where the classes are no label set's
    placeholders: bool = False  # `names` only number the classes of a classifier
    independent: bool = False  # several classes can hold at once

    @property
    def are_known(self) -> bool:
        return bool(self.label_set or self.names)

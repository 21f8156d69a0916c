"""What is known of an ncnn or a Keras model."""

from pipeline.core.records import Record

Shape = tuple[int, ...]


class NcnnReport(Record):
    layers: int
    layer_types: dict[str, int]
    blobs: int
    parameters: int  # without the scales of int8
    precision: str  # of most weights
    arrays: dict[str, int]  # by storage
    in_channels: int | None
    out_channels: int | None
    first_width: int | None  # of the first convolution
    scale: int | float | None
    inputs: dict[str, Shape | None]  # this and the next two: from a run, and None where there was none
    outputs: dict[str, Shape | None]
    finite: bool | None
    problem: str | None  # why there was none


class KerasLayer(Record):
    name: str
    type: str | None
    weights: dict[str, Shape]


class KerasReport(Record):
    layout: str
    keras_version: str | None
    ordered: bool  # whether the file records the order of layers of different types
    layers: list[KerasLayer]
    values: int
    others: list[str]  # tensors of no layer, such as the optimizer's
    architecture: str | None
    misfit: str | None  # why it is no known architecture

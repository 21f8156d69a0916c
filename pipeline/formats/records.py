"""These records describe an ncnn model or a Keras file."""

from pipeline.core.records import Record

Shape = tuple[int, ...]


class NcnnReport(Record):
    """This report says what an ncnn model's files hold, and what a trial run showed."""

    layers: int
    layer_types: dict[str, int]
    blobs: int
    parameters: int  # the number of weights, without int8's quantisation scales
    precision: str  # the storage of most weights, not counting raw arrays
    arrays: dict[str, int]  # the number of weight arrays in each storage
    in_channels: int | None
    out_channels: int | None
    first_width: int | None  # the output channels of the first convolution
    scale: int | float | None  # an upscaler's factor
    # The shapes and `finite` come from a trial run. They are None if no run succeeded.
    inputs: dict[str, Shape | None]
    outputs: dict[str, Shape | None]
    finite: bool | None  # whether every output value is finite
    problem: str | None  # why no run succeeded


class KerasLayer(Record):
    """This record describes one Keras layer, with the shape of each weight by its role."""

    name: str
    type: str | None
    weights: dict[str, Shape]


class KerasReport(Record):
    """This report says what a Keras file holds, and whether it is an architecture that hubship knows."""

    layout: str
    keras_version: str | None
    ordered: bool  # whether the file records the order of layers of different types
    layers: list[KerasLayer]
    values: int  # the number of values in all layers' weights
    others: list[str]  # tensors that belong to no layer, such as the optimizer's
    architecture: str | None
    misfit: str | None  # why it matches no known architecture

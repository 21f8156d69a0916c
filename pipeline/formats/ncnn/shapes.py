"""Check that a layer's inputs have shapes that it can take.

The runtime does not check this, and reads past the end of an input that is too small.
"""

import math
from collections.abc import Sequence

from pipeline.core import limits
from pipeline.formats.ncnn.layer import Layer
from pipeline.formats.records import Shape

CONVOLUTIONS = ("Convolution", "ConvolutionDepthWise", "Deconvolution", "DeconvolutionDepthWise", "Convolution1D")


def input_width(layer: Layer) -> int | None:
    """Return the number of input channels or features that the layer's weights fix, or None if they fix none."""
    first = next(iter(layer.weights.values()), None)
    if first and len(first.shape) > 1 and layer.type in CONVOLUTIONS:
        return first.shape[1] * int(layer["group"] if layer.type.endswith("DepthWise") else 1)
    if first and len(first.shape) > 1 and layer.type in ("InnerProduct", "LSTM", "GRU"):
        return first.shape[-1]
    if first and (layer.type in ("BatchNorm", "Scale", "Bias") or (layer.type == "PReLU" and first.size > 1)):
        return first.size
    return None


def is_checked(layer: Layer) -> bool:
    """Return whether `input_problem` could object to any inputs of this layer."""
    return bool(layer.weights) or len(layer.inputs) > 1 or layer.type in CONVOLUTIONS


def input_problem(layer: Layer, inputs: Sequence[Shape]) -> str | None:
    """Return why the layer cannot take inputs of these shapes, or None if no check here objects."""
    if not inputs:
        return None
    first, wanted = inputs[0], input_width(layer)
    if layer.type == "InnerProduct":
        fits = wanted in (None, math.prod(first)) or (len(first) == 2 and first[1] == wanted)
    else:
        fits = wanted in (None, first[-1 if layer.type in ("LSTM", "GRU") else 0])
    if not fits:
        return f"{layer.type} {layer.name} takes {wanted} channels or features, and gets {first}"
    if layer.type in ("Convolution", "ConvolutionDepthWise") and len(first) == 3 and layer["pad_left"] >= 0:
        for side, axis, pads in ((first[1], "h", ("top", "bottom")), (first[2], "w", ("left", "right"))):
            reach = layer[f"dilation_{axis}"] * (layer[f"kernel_{axis}"] - 1)
            if (padding := sum(layer[f"pad_{end}"] for end in pads)) > limits.MAX_SIDE:
                return f"{layer.type} {layer.name} pads by over {limits.MAX_SIDE} pixels"
            if side + padding <= reach:
                return f"{layer.type} {layer.name} gets {first}, which is smaller than its kernel"
    if not _can_combine(layer, inputs):
        return f"{layer.type} {layer.name} cannot combine {' with '.join(map(str, inputs))}"
    return None


def _can_combine(layer: Layer, inputs: Sequence[Shape]) -> bool:
    """Return whether a layer that combines several inputs can combine these shapes."""
    if layer.type == "Eltwise":
        return len(set(inputs)) == 1
    if layer.type == "Concat":
        axis = layer["axis"] % len(inputs[0])
        return len({shape[:axis] + shape[axis + 1 :] for shape in inputs}) == 1
    if layer.type == "BinaryOp" and len(inputs) == 2:
        short, long = sorted(inputs, key=len)
        ones = (1,) * (len(long) - len(short))
        # ncnn broadcasts with the outer axes aligned. A vector that does not fit there is aligned with the innermost.
        padded = ones + short if len(short) == 1 and short[0] != long[0] else short + ones
        return all(a == b or 1 in (a, b) for a, b in zip(padded, long, strict=True))
    return True

"""List the parameters and weights of ncnn's common layer types, with their names, defaults and shapes.

A layer of any other type can still be read and written, with ids for its parameters and flat arrays.
"""

from ast import literal_eval
from functools import cache
from typing import NamedTuple

type Value = int | float | str | list[int] | list[float]

# Each parameter is written `id:name=default`. A default that is a name stands for the value of that other parameter.
# A dot in the default marks a float, so `[.]` is an empty list of floats.
_ROW = "0:num_output=0 1:kernel_w=0 2:dilation_w=1 3:stride_w=1 4:pad_left=0 15:pad_right=pad_left"
_WINDOW = f"{_ROW} 11:kernel_h=kernel_w 12:dilation_h=dilation_w 13:stride_h=stride_w"
_WINDOW += " 14:pad_top=pad_left 16:pad_bottom=pad_top"
_FUSED = "9:activation_type=0 10:activation_params=[.]"
_FILTERS = f"5:bias_term=0 6:weight_data_size=0 {_FUSED}"
_CONVOLUTION = f"{_WINDOW} {_FILTERS} 8:int8_scale_term=0 18:pad_value=0. 19:dynamic_weight=0"
_DECONVOLUTION = f"{_WINDOW} {_FILTERS} 18:output_pad_right=0 19:output_pad_bottom=output_pad_right"
_DECONVOLUTION += " 20:output_w=0 21:output_h=output_w 28:dynamic_weight=0"
_SHAPE = "0:w=0 1:h=0 11:d=0 2:c=0"
_RECURRENT = "0:num_output=0 1:weight_data_size=0 2:direction=0 8:int8_scale_term=0"
_PARAMETERS = {
    "BatchNorm": "0:channels=0 1:eps=0.",
    "Bias": "0:bias_data_size=0",
    "BinaryOp": "0:op_type=0 1:with_scalar=0 2:b=0.",
    "Clip": "0:min=-3.402823e38 1:max=3.402823e38",
    "Concat": "0:axis=0",
    "Convolution": _CONVOLUTION,
    "Convolution1D": f"{_ROW} {_FILTERS} 18:pad_value=0. 19:dynamic_weight=0",
    "ConvolutionDepthWise": f"{_CONVOLUTION} 7:group=1",
    "Crop": "0:woffset=0 1:hoffset=0 2:coffset=0 3:outw=0 4:outh=0 5:outc=0 6:woffset2=0 7:hoffset2=0 8:coffset2=0"
    " 9:starts=[] 10:ends=[] 11:axes=[]",
    "Deconvolution": _DECONVOLUTION,
    "DeconvolutionDepthWise": f"{_DECONVOLUTION} 7:group=1",
    "Dropout": "0:scale=1.",
    "Eltwise": "0:op_type=0 1:coeffs=[.]",
    "Embed": "0:num_output=0 1:input_dim=0 2:bias_term=0 3:weight_data_size=0 18:int8_scale_term=0",
    "GroupNorm": "0:group=1 1:channels=0 2:eps=0.001 3:affine=1",
    "GRU": _RECURRENT,
    "HardSigmoid": "0:alpha=0.2 1:beta=0.5",
    "HardSwish": "0:alpha=0.2 1:beta=0.5",
    "InnerProduct": f"0:num_output=0 1:bias_term=0 2:weight_data_size=0 8:int8_scale_term=0 {_FUSED}",
    "Input": _SHAPE,
    "InstanceNorm": "0:channels=0 1:eps=0.001 2:affine=1",
    "Interp": "0:resize_type=0 1:height_scale=1. 2:width_scale=1. 3:output_height=0 4:output_width=0"
    " 5:dynamic_target_size=0 6:align_corner=0",
    "LayerNorm": "0:affine_size=0 1:eps=0.001 2:affine=1",
    "LSTM": f"{_RECURRENT} 3:hidden_size=num_output",
    "MemoryData": f"{_SHAPE} 21:load_type=1",
    "Padding": "0:top=0 1:bottom=0 2:left=0 3:right=0 4:type=0 5:value=0. 6:per_channel_pad_data_size=0 7:front=0"
    " 8:behind=0",
    "Permute": "0:order_type=0",
    "PixelShuffle": "0:upscale_factor=1 1:mode=0",
    "Pooling": "0:pooling_type=0 1:kernel_w=0 11:kernel_h=kernel_w 2:stride_w=1 12:stride_h=stride_w 3:pad_left=0"
    " 14:pad_right=pad_left 13:pad_top=pad_left 15:pad_bottom=pad_top 4:global_pooling=0 5:pad_mode=0"
    " 6:avgpool_count_include_pad=0 7:adaptive_pooling=0 8:out_w=0 18:out_h=out_w",
    "PReLU": "0:num_slope=0",
    "ReLU": "0:slope=0.",
    "Reorg": "0:stride=1 1:mode=0",
    "Reshape": "0:w=-233 1:h=-233 11:d=-233 2:c=-233",
    "Scale": "0:scale_data_size=0 1:bias_term=0",
    "ShuffleChannel": "0:group=1 1:reverse=0",
    "Slice": "0:slices=[] 1:axis=0 2:indices=[]",
    "Softmax": "0:axis=0",
    "UnaryOp": "0:op_type=0",
}

# Each array is written `name[shape]?switch`, in the order of the `.bin`. It exists only if its switch is not 0, and is
# flat if it has no shape. In a shape, -1 is inferred from the array's length, and a dimension of 0 is left out.
_BIAS_AND_SCALES = "bias?bias_term weight_scales input_scales output_scales"
_KERNEL = f"weight[num_output,-1,kernel_h,kernel_w] {_BIAS_AND_SCALES}"
_WEIGHTS = {
    "BatchNorm": "weight mean variance bias",
    "Bias": "bias",
    "Convolution": _KERNEL,
    "Convolution1D": "weight[num_output,-1,kernel_w] bias",
    "ConvolutionDepthWise": _KERNEL,
    "Deconvolution": _KERNEL,
    "DeconvolutionDepthWise": _KERNEL,
    "Embed": "weight[input_dim,num_output] bias?bias_term weight_scales",
    "GroupNorm": "weight bias",
    "GRU": "weight_input[directions,3,num_output,-1] bias[directions,4,num_output]"
    " weight_hidden[directions,3,num_output,num_output] input_scales hidden_scales",
    "InnerProduct": f"weight[num_output,-1] {_BIAS_AND_SCALES}",
    "InstanceNorm": "weight bias",
    "LayerNorm": "weight bias",
    "LSTM": "weight_input[directions,4,hidden_size,-1] bias[directions,4,hidden_size]"
    " weight_hidden[directions,4,hidden_size,num_output] weight_projection[directions,num_output,-1]?projected"
    " input_scales hidden_scales",
    "MemoryData": "data[c,d,h,w]",
    "PReLU": "slope",
    "Scale": "weight bias",
}


class Parameter(NamedTuple):
    """A parameter has an id in the `.param`, a default and a number type."""

    id: int
    default: Value  # a string names the parameter whose value is the default
    is_float: bool


@cache
def parameters(layer_type: str) -> dict[str, Parameter]:
    """Return the parameters of a layer type by name. There are none for a type that is not listed here."""
    by_name = {}
    for entry in _PARAMETERS.get(layer_type, "").split():
        id, name, default = entry.replace(":", "=").split("=")
        value = default if default.isidentifier() else literal_eval(default.replace("[.]", "[]"))
        by_name[name] = Parameter(int(id), value, "." in default)
    return by_name


def weights(layer_type: str, values: dict[str | int, Value]) -> list[tuple[str, tuple[int, ...]]]:
    """Return the name and shape of each array that a layer with these parameter values may have, in order."""
    known = {str(name): value for name, value in values.items() if isinstance(value, int)}
    known["directions"] = 2 if known.get("direction") == 2 else 1
    known["projected"] = known.get("hidden_size") != known.get("num_output")
    arrays = []
    for entry in _WEIGHTS.get(layer_type, "").split():
        spec, _, switch = entry.partition("?")
        name, _, sides = spec.rstrip("]").partition("[")
        shape = (known.get(side, 0) if side.isidentifier() else int(side) for side in (sides or "-1").split(","))
        if not switch or known.get(switch):
            arrays.append((name, tuple(filter(None, shape))))
    return arrays

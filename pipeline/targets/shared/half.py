"""Stores the weights of an ONNX file in fp16.

The arithmetic stays in fp32, so no activation can overflow, and the file is as fast as the original on a CPU.
"""

from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np
from onnxscript import ir

from pipeline.targets.shared import graphs

_FEWEST_VALUES = 1024  # A smaller tensor would save little, and may be a setting, such as the scale of a resize.
_TOP_EXPONENT = 15  # The largest weight is moved just below two to this power, which is half of fp16's limit.


def convert(fp32_file: Path, fp16_file: Path) -> None:
    """Write a copy of the model with its weights in fp16. Its input and outputs stay fp32."""
    model = ir.load(fp32_file)
    halve_weights(model.graph)
    graphs.save(model, fp16_file)


def halve_weights(graph: Any, keep: Container[Any] = ()) -> None:
    """Store the graph's large fp32 initializers in fp16, in place, except for `keep` and any that do not fit."""
    for value in list(graph.initializers.values()):
        tensor = value.const_value
        is_weight = tensor.dtype == ir.DataType.FLOAT and tensor.size >= _FEWEST_VALUES and not value.is_graph_output()
        if is_weight and value not in keep and (scaled := _scaled_to_fit(tensor.numpy())):
            graphs.store_as(value, *scaled)


def _scaled_to_fit(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the weights in fp16 and the power of two to multiply them by, or None if their range is too wide.

    Scaling by a power of two is exact. It keeps large weights finite, and small ones from being rounded to zero.
    """
    sizes = np.abs(weights[np.isfinite(weights) & (weights != 0)])
    if not sizes.size:
        return weights.astype(np.float16), np.ones(())
    exponent = max(int(np.frexp(sizes.max())[1]) - _TOP_EXPONENT, np.finfo(np.float32).minexp)
    factor = np.array(2.0**exponent, np.float32)
    largest, smallest = float(sizes.max()) / float(factor), float(sizes.min()) / float(factor)
    # Shrinking must cost no value its precision: a mask may hold ordinary numbers beside huge ones.
    if exponent > 0 and smallest < np.finfo(np.float16).smallest_normal:
        return None
    if float(np.float16(largest)) * float(factor) > float(np.finfo(np.float32).max):  # It would round to infinity.
        return None
    return (weights / factor).astype(np.float16), factor

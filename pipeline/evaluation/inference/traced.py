"""Run a model in ONNX Runtime, whose blocked and fused layers keep a CPU near its peak rate."""

import io
import warnings
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import nn

from pipeline.evaluation.inference import tuning
from pipeline.evaluation.inference.layers import Layer
from pipeline.models import onnx_sessions
from pipeline.models.plain import PlainModel

_LARGEST_WEIGHT = 63  # Without VNNI, a CPU adds two products in 16 bits, which larger weights would overflow.
_RUNTIME_DOMAIN = "com.microsoft"


def build(module: nn.Module, photo: torch.Tensor, threads: int, *, int8: bool = False) -> Layer:
    """Return the model's forward pass, with its linear layers in `int8` if that is set and otherwise in fp32.

    `photo` is a batch of one to trace it with, and each call uses `threads` cores.
    """
    graph: Any = io.BytesIO()
    # Releases use PyTorch's newer exporter. It takes five times as long, which is more than 1,000 photos repay.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(PlainModel(tuning.merged(module)), (photo,), graph, dynamo=False, input_names=["pixels"])
    session = onnx_sessions.start(_in_int8(graph.getvalue()) if int8 else graph.getvalue(), threads)

    def forward(x: torch.Tensor) -> torch.Tensor:
        return torch.cat([torch.from_numpy(session.run(None, {"pixels": one.numpy()})[0]) for one in x.split(1)])

    return forward


def _in_int8(graph: bytes) -> bytes:
    """Return the graph with each product of tokens and weights in 8 bits. The head, which is a Gemm, stays in fp32.

    ONNX Runtime's `quantize_dynamic` gives the same operators, but takes three seconds for 100 MB.
    """
    import onnx

    model = onnx.load_from_string(graph)
    matrices = {tensor.name: tensor for tensor in model.graph.initializer if len(tensor.dims) == 2}
    uses = Counter(name for node in model.graph.node for name in node.input)
    for node in model.graph.node:
        if node.op_type == "MatMul" and (name := node.input[1]) in matrices and uses[name] == 1:
            weights = onnx.numpy_helper.to_array(matrices[name])
            scales = np.abs(weights).max(0).clip(min=1e-30) / _LARGEST_WEIGHT
            matrices[name].CopyFrom(onnx.numpy_helper.from_array(np.rint(weights / scales).astype(np.int8), name))
            model.graph.initializer.append(onnx.numpy_helper.from_array(scales, f"{name}/scales"))
            node.op_type, node.domain = "DynamicQuantizeMatMul", _RUNTIME_DOMAIN
            node.input.append(f"{name}/scales")
    model.opset_import.append(onnx.helper.make_opsetid(_RUNTIME_DOMAIN, 1))
    return bytes(model.SerializeToString())

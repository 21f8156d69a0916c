"""Captures a model's graph with PyTorch's ONNX exporter. The ncnn export starts from such a graph too."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import torch

from pipeline.core import machine_failures
from pipeline.models.folders.base import output_of
from pipeline.targets.base import ExportError


class PlainModel(torch.nn.Module):
    """Wraps a model of either library so that it takes one tensor and returns one, as the exporters need."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return output_of(self.model(pixel_values))


def program(model: PlainModel, pixels: torch.Tensor, **options: Any) -> torch.onnx.ONNXProgram:
    """Return what `torch.onnx.export` makes of the model with these options, without any local path.

    The model is left with unfused attention.
    """
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    _spell_attention_out(model)
    try:
        with _quietly(), _default_cudnn_precision():
            captured = torch.onnx.export(model, (pixels,), verbose=False, **options)
    except torch.onnx.OnnxExporterError as error:
        # Its own text is a page of advice for PyTorch's developers.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        machine_failures.raise_if_machine_failure(cause)
        raise ExportError(f"PyTorch's exporter says {str(cause).strip() or type(cause).__name__}") from error
    assert captured
    ClearMetadataAndDocStringPass()(captured.model)  # each node holds the stack trace that made it
    return captured


def _spell_attention_out(model: Any) -> None:
    """Switch the model to plain matrix products, since the exporter translates only some uses of fused attention."""
    for module in model.modules():
        if hasattr(module, "fused_attn"):  # timm's switch
            module.fused_attn = False
    if hasattr(model.model, "set_attn_implementation"):  # Transformers'
        model.model.set_attn_implementation("eager")


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide what the exporter warns of, which is measured afterwards, and the graph that it prints when it fails."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


@contextmanager
def _default_cudnn_precision() -> Iterator[None]:
    """Undo any `fp32_precision` of cuDNN for a while, since the exporter fails on it. Nothing runs on a GPU here."""
    cudnn: Any = torch.backends.cudnn
    conv, rnn = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    try:
        allowed = cudnn.allow_tf32
    except RuntimeError:  # torch refuses to tell where the older switch disagrees with these two
        allowed = rnn != "tf32" or conv != "tf32"
    cudnn.allow_tf32 = True
    try:
        yield
    finally:
        cudnn.allow_tf32 = allowed
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = conv, rnn

"""Capture a model's graph with PyTorch's ONNX exporter. The ncnn export starts from such a graph too."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any, Self

import torch

from pipeline.core import machine_failures
from pipeline.models.folders.base import output_of
from pipeline.models.plain import PlainModel
from pipeline.targets.base import ExportError


class WithHiddenState(PlainModel):
    """This wraps a backbone of Transformers to return its last hidden state after its embedding."""

    @classmethod
    def of(cls, plain: PlainModel, pixels: torch.Tensor) -> Self | None:
        """Return the wrapper, or None for a model that has no such output, as timm's have not."""
        return cls(plain.model) if getattr(plain.model(pixels), "last_hidden_state", None) is not None else None

    def forward(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:  # type: ignore[override]
        """Return the embedding and the last hidden state."""
        result = self.model(pixel_values)
        return output_of(result), result.last_hidden_state

    def require_same(self, pixels: torch.Tensor, exported: Any) -> None:
        """Raise unless an export's hidden state is the model's. The embedding gets the closer check."""
        wanted, got = self(pixels)[1], torch.from_numpy(exported)
        if got.shape != wanted.shape or not (got - wanted).abs().max() <= 1e-3 * wanted.abs().max():
            raise ExportError("its last hidden state is not the model's")


def program(model: PlainModel, pixels: torch.Tensor, **options: Any) -> torch.onnx.ONNXProgram:
    """Return what `torch.onnx.export` makes of the model with these options, without any local path.

    The model is left with unfused attention.
    """
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    _unfuse_attention(model)
    try:
        with _quietly(), _default_cudnn_precision():
            captured = torch.onnx.export(model, (pixels,), verbose=False, **options)
    except torch.onnx.OnnxExporterError as error:
        # Report the root cause, since this error's own text is a page of advice for PyTorch's developers.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        machine_failures.raise_if_machine_failure(cause)
        raise ExportError(f"PyTorch's exporter says {str(cause).strip() or type(cause).__name__}") from error
    assert captured
    ClearMetadataAndDocStringPass()(captured.model)  # Each node holds a stack trace, with local paths.
    return captured


def _unfuse_attention(model: Any) -> None:
    """Switch the model to plain matrix products, since the exporter translates only some uses of fused attention."""
    for module in model.modules():
        if hasattr(module, "fused_attn"):  # timm's switch
            module.fused_attn = False
    if hasattr(model.model, "set_attn_implementation"):  # Transformers'
        model.model.set_attn_implementation("eager")


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the exporter's warnings, since the export is checked afterwards, and the graph it prints on failure."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


@contextmanager
def _default_cudnn_precision() -> Iterator[None]:
    """Reset cuDNN's `fp32_precision` temporarily, since the exporter fails if it is set.

    This changes no result, because nothing runs on a GPU here.
    """
    cudnn: Any = torch.backends.cudnn
    conv, rnn = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    try:
        allowed = cudnn.allow_tf32
    except RuntimeError:  # torch raises if the older `allow_tf32` switch disagrees with these two settings.
        allowed = rnn != "tf32" or conv != "tf32"
    cudnn.allow_tf32 = True
    try:
        yield
    finally:
        cudnn.allow_tf32 = allowed
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = conv, rnn

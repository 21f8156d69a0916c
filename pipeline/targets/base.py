"""What each format provides, and the model as they take it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pipeline.models import loading

type Forward = Callable[[torch.Tensor], torch.Tensor]  # a batch of pixels to a batch of outputs


class ExportError(Exception):
    """The model, in this form, cannot be written or does not load."""


class Plain(torch.nn.Module):
    """One tensor in, and one out."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return loading.output(self.model(pixel_values))


class Exporter(NamedTuple):
    runtime: str  # the library that loads it
    write: Callable[[Plain, torch.Tensor, str, Path], None]  # the model, a batch, the output's name, an empty folder
    opened: Callable[[Path], AbstractContextManager[Forward]]

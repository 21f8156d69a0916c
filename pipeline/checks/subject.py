"""What a check is given, and what it answers."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from timm.data import create_transform, resolve_model_data_config

from pipeline.families.family import Family


@dataclass(frozen=True)
class Subject:
    source: Any  # the timm model, in fp32 on the CPU; no check changes it
    family: Family
    label_set: str
    folder: Path
    device: torch.device

    def source_transform(self) -> Any:
        return create_transform(**resolve_model_data_config(self.source), is_training=False)

    def read_json(self, name: str) -> Any:
        return json.loads((self.folder / name).read_bytes())


class Finding(NamedTuple):
    ok: bool
    detail: str
    max_diff: float | None = None


def some(names: Collection[object]) -> str:
    """A list cut short for a message."""
    shown = ", ".join(sorted(map(str, names))[:3])
    return shown if len(names) <= 3 else f"{shown} and {len(names) - 3} more"

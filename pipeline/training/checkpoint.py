"""What a checkpoint holds, in the same terms for every writer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pipeline.core.errors import InputError
from pipeline.training import unpickling
from pipeline.training.records import CheckpointReport, WeightsKind, WeightsReport

type Tensors = dict[str, torch.Tensor]

MARK = "hubship_weights"  # an attribute of a state dict that `collect` wrote: which weights it holds
RECORDS = ("arch", "args", "config", "hyper_parameters", "meta")  # the entries that say what the model is

_WRAPPERS = re.compile(r"^(module\.)+|(?<![^.])_(orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\.(module\.)*")
_COUNTERS = ("n_averaged", "steps")


class Layout(NamedTuple):
    name: str
    signs: str  # keys that only this layout has, once those above it are ruled out
    raw: str
    ema: str = "state_dict_ema"


LAYOUTS = (
    # With an EMA, these two put that under `state_dict`.
    Layout("mmengine", "meta ema_state_dict", "ema_state_dict", "state_dict"),
    Layout("lightning", "current_model_state", "current_model_state", "state_dict"),
    Layout("mmengine", "meta state_dict", "state_dict"),
    Layout("lightning", "pytorch-lightning_version", "state_dict"),
    *(
        Layout("plain", f"{key} ema_state_dict", key, "ema_state_dict")
        for key in ("state_dict", "model", "model_state_dict")
    ),
    Layout("timm", "state_dict", "state_dict"),
    Layout("swin", "config model", "model", "model_ema"),
    Layout("deit", "model", "model", "model_ema"),
    Layout("plain", "model_state_dict", "model_state_dict"),
    Layout("plain", "model_ema", "model", "model_ema"),
    Layout("plain", "state_dict_ema", "state_dict"),
)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    layout: Layout
    content: Mapping[str, Any]
    weights: dict[WeightsKind, Tensors]  # without the prefixes of wrappers

    def field(self, *keys: str) -> Any:
        """The first of these that it has, as plain data."""
        found = (self.content[key] for key in keys if self.content.get(key) is not None)
        return unpickling.plain(next(found, None))

    def tensors(self, kind: WeightsKind) -> Tensors:
        if kind not in self.weights:
            other = next(iter(self.weights))
            raise InputError(f"{self.name} holds no {kind} weights, only {other} ones.", f"Give --weights {other}.")
        return self.weights[kind]

    @property
    def settings(self) -> dict[str, Any]:
        """What the training script was told."""
        given = self.field("args", "config", "hyper_parameters")
        return {"arch": self.field("arch")} | (given if isinstance(given, dict) else {})

    def step(self, unit: str) -> int | str | None:
        """The last finished one, as the writer's log numbers it. ConvNeXt may say "best" instead."""
        if self.layout.name == "mmengine":
            found = (self.field("meta") or {}).get(unit)
        else:
            found = self.field("epoch" if unit == "epoch" else "global_step")
        old_timm = self.layout.name == "timm" and "arch" in self.content and (self.field("version") or 1) <= 1
        return found - 1 if old_timm and isinstance(found, int) else found if isinstance(found, int | str) else None

    def without_tensors(self) -> Checkpoint:
        """Return a small copy that still knows its layout, step, settings and kinds of weights."""
        content = {key: self.field(key) for key in (*RECORDS, "epoch", "global_step", "version") if key in self.content}
        return replace(self, content=content, weights={kind: {} for kind in self.weights})

    def report(self) -> CheckpointReport:
        weights = {
            kind: WeightsReport(
                tensors=len(tensors),
                values=sum(tensor.numel() for tensor in tensors.values()),
                dtypes=sorted({str(tensor.dtype).removeprefix("torch.") for tensor in tensors.values()}),
            )
            for kind, tensors in self.weights.items()
        }
        recorded = (self.settings.get(key) for key in ("arch", "model"))
        return CheckpointReport(
            layout=self.layout.name,
            weights=weights,
            epoch=self.step("epoch"),
            architecture=next((name for name in recorded if isinstance(name, str)), None),
            entries=list(map(str, self.content)),
        )


def read(path: Path) -> Checkpoint:
    content = unpickling.load(path)
    if _is_state(content):
        return Checkpoint(path.name, Layout("state dict", "", "state_dict"), {}, _split_by_rules(content, "raw"))
    for layout in LAYOUTS if isinstance(content, Mapping) else ():
        raw, averaged = content.get(layout.raw), content.get(layout.ema)
        if all(sign in content for sign in layout.signs.split()) and (_is_state(raw) or _is_state(averaged)):
            if (
                _is_state(averaged) and "steps" in content[layout.ema] and layout.name == "plain"
            ):  # mmengine's, without its `meta`
                layout, raw, averaged = LAYOUTS[0], averaged, raw
            return Checkpoint(path.name, layout, content, _both(raw, averaged))
    entries = f"; its entries are {', '.join(map(str, list(content)[:8]))}" if isinstance(content, Mapping) else ""
    raise InputError(
        f"{path.name} holds no state dict where a known writer puts one{entries}.",
        "If it is a pickled whole model, load it yourself and save its `state_dict()`.",
    )


def _both(raw: Any, averaged: Any) -> dict[WeightsKind, Tensors]:
    if not _is_state(averaged):
        return _split_by_rules(raw, "raw")
    # Their places say which is which, even where the raw weights lie in an `AveragedModel`, as mmengine's do.
    states: dict[WeightsKind, Any] = {"raw": raw, "ema": averaged}
    return {
        kind: next(iter(_split_by_rules(state, kind).values())) for kind, state in states.items() if _is_state(state)
    }


def _is_state(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value) and all(isinstance(t, torch.Tensor) for t in value.values())


def _split_by_rules(state: Mapping[str, torch.Tensor], presumed: WeightsKind) -> dict[WeightsKind, Tensors]:
    """One state dict can hold an `AveragedModel`, alone or beside the model."""
    kind: WeightsKind = getattr(state, MARK, "ema" if "n_averaged" in state else presumed)
    found: dict[WeightsKind, Tensors] = {}
    for key, tensor in state.items():
        own, count = re.subn(r"^(\w+_)?ema(_\w+)?\.", "", _WRAPPERS.sub("", key))
        if own not in _COUNTERS:
            tensors = found.setdefault("ema" if count else kind, {})
            if tensors.setdefault(_WRAPPERS.sub("", own), tensor) is not tensor:
                raise InputError(f"Two tensors are named {own} once wrappers are removed.", "Save one model alone.")
    return dict(sorted(found.items(), reverse=True))

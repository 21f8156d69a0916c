"""Read a checkpoint into one form, whichever training script wrote it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch

from pipeline.core.errors import InputError
from pipeline.training import saved_classes, unpickling
from pipeline.training.records import CheckpointReport, WeightsKind, WeightsReport

type Tensors = dict[str, torch.Tensor]

MARK = "hubship_weights"  # `collect` sets this attribute on a state dict to say which weights it holds
# These entries say what the model is, what its classes are called and by which metric it was chosen.
RECORDS = (
    "arch", "args", "config", "hyper_parameters", "datamodule_hyper_parameters", "meta", "callbacks",
    "pytorch-lightning_version", *saved_classes.KEYS,
)  # fmt: skip

# What DataParallel, DDP, torch.compile, FSDP and activation checkpointing add to a tensor's name.
_WRAPPERS = re.compile(r"^(module\.)+|(?<![^.])_(orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\.(module\.)*")
_TRAINING_STATE = re.compile(r"(?i)optim|sched|scaler|loss|criterion|metric|rng|random")  # entries without weights
_COUNTERS = ("n_averaged", "steps")  # an EMA's update counters, which are not weights


class Layout(NamedTuple):
    """A layout says under which keys a training script saves its weights."""

    name: str
    signs: str  # space-separated keys that identify this layout, once those before it in `LAYOUTS` are ruled out
    raw: str  # the key of the raw weights
    ema: str = "state_dict_ema"  # the key of their exponential moving average


LAYOUTS = (
    # When these two keep an EMA, they save it under `state_dict` and move the raw weights elsewhere.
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
_UNKNOWN = Layout("plain", "", "")  # a script's own keys


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint holds raw weights, EMA weights or both, beside whatever else the training script saved."""

    name: str
    layout: Layout
    content: Mapping[str, Any]
    weights: dict[WeightsKind, Tensors]  # without the prefixes of wrappers

    def field(self, *keys: str) -> Any:
        """Return the first of these entries that is set, as plain data, or None."""
        found = (self.content[key] for key in keys if self.content.get(key) is not None)
        return unpickling.plain(next(found, None))

    def tensors(self, kind: WeightsKind) -> Tensors:
        """Return the raw or the EMA weights, and raise `InputError` if the checkpoint lacks that kind."""
        if kind not in self.weights:
            other = next(iter(self.weights))
            raise InputError(f"{self.name} holds no {kind} weights, only {other} ones.", f"Give --weights {other}.")
        return self.weights[kind]

    def choices(self, kind: WeightsKind) -> dict[str, Tensors]:
        """Return each set of tensors that may be the whole model. One that is only a part has its entry's name."""
        tensors = self.tensors(kind)
        entries = _state_dicts(self.content)
        # An entry without a convolution is no image model, but it may be the head, which must not be left behind.
        loose = {name: state for name, state in entries.items() if _is_head(state) and _kind_of(name) == kind}
        if self.layout is not _UNKNOWN:
            known = {key for layout in LAYOUTS for key in (layout.raw, layout.ema)} | {"callbacks"}
            loose = {name: state for name, state in loose.items() if name.partition("/")[0] not in known}
            # Matrices without a bias are a loss's class centres, which an embedding model does not need.
            loose = {name: state for name, state in loose.items() if any(key.endswith("bias") for key in state)}
            return {"": _joined({self.layout.raw: tensors} | loose) if loose else tensors}
        parts = {name: _split_by_names(state, kind) for name, state in entries.items() if _kind_of(name) == kind}
        if loose or len(parts) < 2:
            return {"": tensors}
        return {name: found[kind] for name, found in parts.items() if kind in found} | {"": tensors}

    @property
    def settings(self) -> dict[str, Any]:
        """Return the training script's arguments or config, as far as the checkpoint records them."""
        arguments = self.field("args", "config", "hyper_parameters")
        return {"arch": self.field("arch")} | (arguments if isinstance(arguments, dict) else {})

    def step(self, unit: str) -> int | str | None:
        """Return the last finished epoch or iteration, numbered as in the training log.

        ConvNeXt's script may store a word such as "best" in place of the number.
        """
        if self.layout.name == "mmengine":
            found = (self.field("meta") or {}).get(unit)
        else:
            found = self.field("epoch" if unit == "epoch" else "global_step")
        old_timm = self.layout.name == "timm" and "arch" in self.content and (self.field("version") or 1) <= 1
        if old_timm and isinstance(found, int):  # version 1 stored the epoch to start next
            return found - 1
        return found if isinstance(found, int | str) else None

    def without_tensors(self) -> Checkpoint:
        """Return a small copy that still knows its layout, step, settings and kinds of weights."""
        content = {key: self.field(key) for key in (*RECORDS, "epoch", "global_step", "version") if key in self.content}
        return replace(self, content=content, weights={kind: {} for kind in self.weights})

    def report(self) -> CheckpointReport:
        """Return the summary that `inspect` shows."""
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
    """Open a checkpoint without running any code in it, and find its weights."""
    content = unpickling.load(path)
    if _is_state_dict(content):
        return Checkpoint(path.name, Layout("state dict", "", "state_dict"), {}, _split_by_names(content, "raw"))
    for layout in LAYOUTS if isinstance(content, Mapping) else ():
        raw, averaged = content.get(layout.raw), content.get(layout.ema)
        if all(sign in content for sign in layout.signs.split()) and (_is_state_dict(raw) or _is_state_dict(averaged)):
            # An EMA that counts `steps` is mmengine's, even in a checkpoint that has lost its `meta`.
            if _is_state_dict(averaged) and "steps" in content[layout.ema] and layout.name == "plain":
                layout, raw, averaged = LAYOUTS[0], averaged, raw
            return Checkpoint(path.name, layout, content, _weights_by_kind(raw, averaged))
    if isinstance(content, Mapping) and (states := _state_dicts(content)):
        return Checkpoint(path.name, _UNKNOWN, content, _weights_by_entry(states))
    entries = f"; its entries are {', '.join(map(str, list(content)[:8]))}" if isinstance(content, Mapping) else ""
    raise InputError(
        f"{path.name} holds no state dict{entries}.",
        "If it is a pickled whole model, load it yourself and save its `state_dict()`.",
    )


def _weights_by_kind(raw: Any, averaged: Any) -> dict[WeightsKind, Tensors]:
    """Return the weights in a layout's two entries, either of which may be missing."""
    if not _is_state_dict(averaged):
        return _split_by_names(raw, "raw")
    # With both present, the layout decides which is which: mmengine keeps even its raw weights in an `AveragedModel`.
    states: dict[WeightsKind, Any] = {"raw": raw, "ema": averaged}
    return {
        kind: next(iter(_split_by_names(state, kind).values()))
        for kind, state in states.items()
        if _is_state_dict(state)
    }


def _weights_by_entry(states: Mapping[str, Tensors]) -> dict[WeightsKind, Tensors]:
    """Return the weights under a script's own keys. Several entries of one kind count as the parts of one model."""
    weights: dict[WeightsKind, Tensors] = {}
    for kind in sorted(set(map(_kind_of, states)), reverse=True):
        parts = {name: state for name, state in states.items() if _kind_of(name) == kind}
        weights = _split_by_names(_joined(parts) if len(parts) > 1 else parts.popitem()[1], kind) | weights
    return dict(sorted(weights.items(), reverse=True))


def _state_dicts(content: Mapping[str, Any], depth: int = 2) -> dict[str, Tensors]:
    """Return the entries that hold a module's weights, by their keys, which a slash joins where they are nested."""
    found = {}
    for key, value in content.items():
        if not isinstance(value, Mapping) or _TRAINING_STATE.search(str(key)):
            continue
        if _is_state_dict(value):
            if all(isinstance(name, str) for name in value) and any(name.endswith("weight") for name in value):
                found[str(key).replace(".", "/")] = value
        elif depth > 1:
            found |= {f"{key}/{name}": state for name, state in _state_dicts(value, depth - 1).items()}
    return cast("dict[str, Tensors]", found)


def _kind_of(entry: str) -> WeightsKind:
    return "ema" if re.search(r"(?i)(?<![a-z])(ema|swa|averaged?)(?![a-z])", entry) else "raw"


def _is_head(state: Tensors) -> bool:
    return max(tensor.ndim for tensor in state.values()) == 2


def _joined(parts: Mapping[str, Tensors]) -> Tensors:
    """Return the state dict of a module that has these parts as its attributes."""
    return {f"{name}.{_WRAPPERS.sub('', key)}": t for name, state in parts.items() for key, t in state.items()}


def _is_state_dict(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value) and all(isinstance(t, torch.Tensor) for t in value.values())


def _split_by_names(state: Mapping[str, torch.Tensor], presumed: WeightsKind) -> dict[WeightsKind, Tensors]:
    """Split a state dict into raw and EMA weights, raw first, and strip wrapper prefixes from the names.

    One state dict can hold an `AveragedModel`, alone or beside the model. A tensor counts as `presumed` unless its name
    or its state dict says otherwise.
    """
    kind: WeightsKind = getattr(state, MARK, "ema" if "n_averaged" in state else presumed)
    found: dict[WeightsKind, Tensors] = {}
    for key, tensor in state.items():
        name, ema_prefixes = re.subn(r"^(\w+_)?ema(_\w+)?\.", "", _WRAPPERS.sub("", key))
        if name not in _COUNTERS:
            tensors = found.setdefault("ema" if ema_prefixes else kind, {})
            if tensors.setdefault(_WRAPPERS.sub("", name), tensor) is not tensor:
                raise InputError(f"Two tensors are named {name} once wrappers are removed.", "Save one model alone.")
    return dict(sorted(found.items(), reverse=True))

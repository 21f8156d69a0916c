"""Gives an adapter that was trained with Transformers 4 the names that its layers have in memory today."""

import re
from typing import Any

import torch
from transformers.core_model_loading import revert_weight_conversion

PREFIX = "base_model.model."


def updated(
    model: Any, settings: dict[str, Any], tensors: dict[str, torch.Tensor]
) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """Return the adapter's config and tensors with today's names. peft would find none of its `target_modules`."""
    layers = {key.removeprefix(PREFIX).partition(".lora_")[0] for key in tensors if ".lora_" in key}
    if layers <= dict(model.named_modules()).keys():
        return settings, tensors
    # The old names are those on disk, and a tensor that is only renamed keeps its storage.
    state = model.state_dict()
    in_memory = {tensor.data_ptr(): key.rpartition(".")[0] for key, tensor in state.items()}
    today = {
        key.rpartition(".")[0]: in_memory[tensor.data_ptr()]
        for key, tensor in revert_weight_conversion(model, dict(state)).items()
        if tensor.data_ptr() in in_memory
    }
    if not layers <= today.keys():
        return settings, tensors

    def renamed(key: str) -> str:
        layer, mark, rest = map(
            str, re.split(r"(\.lora_|\.base_layer\.|\.(?=\w+$))", key.removeprefix(PREFIX), maxsplit=1)
        )
        return f"{PREFIX}{today.get(layer, layer)}{mark}{rest}"

    def by_layer(patterns: dict[str, Any]) -> dict[str, Any]:
        # The first pattern that matches a layer counts, so it is written last.
        pairs = reversed(patterns.items())
        return {today[old]: value for p, value in pairs for old in layers if re.match(rf"(.*\.)?({p})$", old)}

    chosen = dict.fromkeys(("exclude_modules", "layers_to_transform", "layers_pattern")) | {
        "target_modules": sorted(today[layer] for layer in layers),
        "rank_pattern": by_layer(settings.get("rank_pattern") or {}),
        "alpha_pattern": by_layer(settings.get("alpha_pattern") or {}),
    }
    return settings | chosen, {renamed(key): tensor for key, tensor in tensors.items()}

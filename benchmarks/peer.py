"""timm's quickest evaluation loop on a CPU, and with EXPORT its own export to that folder.

Usage: python benchmarks/peer.py TIMM_NAME PHOTOS fp32|bf16 [EXPORT]

It converts nothing, verifies nothing and writes no card, so it is a lower bound for any chain of scripts.
"""

import json
import multiprocessing
import sys
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import ImageNetInfo, create_dataset, create_loader, resolve_model_data_config
from timm.models._hub import save_for_hf


def loader_for(model: torch.nn.Module, photos: str) -> Any:
    class_map = {synset: index for index, synset in enumerate(ImageNetInfo().label_names())}
    return create_loader(
        create_dataset("", photos, class_map=class_map),
        batch_size=8,
        num_workers=1,
        device=torch.device("cpu"),
        **resolve_model_data_config(model),
    )


def main(name: str, photos: str, precision: str, export: str | None = None) -> None:
    multiprocessing.set_start_method("fork")  # by default, the loader's worker would spend seconds on importing timm
    model = timm.create_model(name, pretrained=True).eval()
    if export:
        save_for_hf(model, Path(export), safe_serialization=True)

    model.to(memory_format=torch.channels_last)
    loader, correct = loader_for(model, photos), 0
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
        for pixels, labels in loader:
            correct += (model(pixels.contiguous(memory_format=torch.channels_last)).argmax(1) == labels).sum().item()
    print(json.dumps({"top1": round(100 * correct / len(loader.dataset), 3)}))


if __name__ == "__main__":
    main(*sys.argv[1:])

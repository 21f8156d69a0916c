"""timm's quickest evaluation loop on a CPU, and with EXPORT its own export to that folder.

Usage: python benchmarks/peer.py TIMM_NAME PHOTOS fp32|bf16 [EXPORT]

It converts nothing, verifies nothing and writes no card, so it is a lower bound for any chain of scripts.
"""

import json
import multiprocessing
import sys
from pathlib import Path

import timm
import torch
from timm.data import ImageNetInfo, create_dataset, create_loader, resolve_model_data_config
from timm.models._hub import save_for_hf


def main(name: str, photos: str, precision: str, export: str | None = None) -> None:
    multiprocessing.set_start_method("fork")  # by default, the loader's worker would spend seconds on importing timm
    model = timm.create_model(name, pretrained=True).eval()
    if export:
        save_for_hf(model, Path(export), safe_serialization=True)

    class_map = {synset: index for index, synset in enumerate(ImageNetInfo().label_names())}
    loader = create_loader(
        create_dataset("", photos, class_map=class_map),
        batch_size=8,
        num_workers=1,
        device=torch.device("cpu"),
        **resolve_model_data_config(model),
    )
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
        correct = sum((model(pixels).argmax(1) == labels).sum().item() for pixels, labels in loader)
    print(json.dumps({"top1": round(100 * correct / len(loader.dataset), 3)}))


if __name__ == "__main__":
    main(*sys.argv[1:])

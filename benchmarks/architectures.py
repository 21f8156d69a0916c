"""Time `evaluate` on 1,000 photos beside timm's quickest loop, for architectures of different kinds.

A name without a tag gets seeded random weights. Then every answer is a close call, so no first pass can help.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import harness
from harness import Case
from photos import multiply

MODELS = [
    "mobilenetv3_small_100.lamb_in1k",
    "efficientnet_b0.ra_in1k",
    "levit_128",
    "mobilevit_xs",
    "resnet18.a1_in1k",
    "resnet50.a1_in1k",
    "convnext_tiny.fb_in1k",
    "swin_tiny_patch4_window7_224.ms_in1k",
    "vit_small_patch16_224.augreg_in21k_ft_in1k",
]
PHOTOS = 1000
SAVE = """
import timm, torch
torch.manual_seed(0)
names = {{"label_names": timm.data.ImageNetInfo().label_names()}}
timm.models._hub.save_for_hf(timm.create_model({0!r}), {1!r}, model_config=names, safe_serialization=True)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of ImageNet photos by synset, to make distinct ones from")
    parser.add_argument("models", nargs="*", default=MODELS, help="timm names")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        photos = multiply(options.photos, Path(work, "photos"), PHOTOS)
        rows = [row(model, photos, options.rounds) for model in options.models]
    print("\n| Model | timm | `evaluate` | Speed-up | Ceiling |\n|---|---|---|---|---|")
    for model, (peer, ours, floor) in zip(options.models, rows, strict=True):
        print(f"| {model} | {peer:.1f} s | {ours:.1f} s | {peer / ours:.2f}x | {peer / floor:.2f}x |")
    print(f"\nGeometric mean: {statistics.geometric_mean(peer / ours for peer, ours, _ in rows):.2f}x")


def row(name: str, photos: Path, rounds: int) -> tuple[float, float, float]:
    """Return the seconds of the quickest peer, of `evaluate`, and of the floor that no evaluation in floats beats."""
    model = in_timm = name
    if "." not in name:
        (folder := photos.parent / name).mkdir()
        model, in_timm = str(folder), f"local-dir:{folder}"
    prepare = f"import timm; timm.create_model({name!r}, pretrained=True)" if "." in name else SAVE.format(name, model)
    harness.measure(["-c", prepare], photos.parent)
    machine = harness.machine(name, photos, "cpu")
    peers = harness.timm_loops(in_timm, photos, machine["half"])
    ours = Case(
        ["-m", "pipeline", "evaluate", model, "--dataset", str(photos), "--limit", "all", "--device", "cpu", "--json"]
    )
    print(f"\n{name}")
    seconds = harness.compare({"evaluate": ours} | peers, rounds)
    return min(seconds[peer] for peer in peers), seconds["evaluate"], harness.floor(machine, PHOTOS)


if __name__ == "__main__":
    main()

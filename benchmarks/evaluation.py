"""Whole-process time and peak memory of an evaluation with an empty cache, beside timm at its best."""

import argparse
import tempfile
from pathlib import Path

import harness
from harness import Case
from photos import multiply


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of ImageNet photos by synset, to make distinct ones from")
    parser.add_argument("--model", default="swin_tiny_patch4_window7_224", help="a timm name")
    parser.add_argument("--count", type=int, default=1000, help="photos to score")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--validate", type=Path, help="timm's validate.py, which is the peer on a GPU")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tenfold", action="store_true", help="also score ten times the photos, once")
    options = parser.parse_args()
    if options.device == "cuda" and not options.validate:
        parser.error("--device cuda needs --validate")
    with tempfile.TemporaryDirectory() as work:
        run(options, Path(work))


def run(options: argparse.Namespace, work: Path) -> None:
    model, device, count = options.model, options.device, options.count
    photos = multiply(options.photos, work / "photos", count)
    machine = harness.machine(model, photos, device)

    def evaluate(what: str, *more: str, dataset: Path = photos) -> list[str]:
        settings = ["--dataset", str(dataset), "--limit", "all", "--device", device, "--json", *more]
        return ["-m", "pipeline", "evaluate", what, *settings]

    harness.measure(evaluate(model, "--limit", "1"), work)  # so that no case pays for the download
    ours = {"evaluate, timm name": Case(evaluate(model))}
    if model.startswith("swin_"):
        release = ["-m", "pipeline", "run", model, "--skip", "evaluate", "--dry-run", "--json"]
        model = harness.measure(release, work).printed["folder"]
        ours["evaluate, release folder"] = Case(evaluate(model))
    ours["the same with the pixels cached"] = Case(evaluate(model, "--seed", "1"), warm=True)
    call = f"pipeline.evaluate({model!r}, dataset={str(photos)!r}, limit='all', device={device!r})"
    ours["pipeline.evaluate()"] = Case(["-c", f"import pipeline; print({call}.model_dump_json())"])

    peers = harness.timm_loops(options.model, photos, machine["half"]) if device == "cpu" else {}
    if options.validate:
        peers["timm's validate.py"] = validate(options, photos, machine["cores"], work)
    seconds = harness.compare(ours | peers, options.rounds)

    best = min(seconds[name] for name in peers)
    print("", *(f"{name}: {best / seconds[name]:.2f}x the quickest peer" for name in ours), sep="\n")
    decoding, products = count / machine["decoded_per_second"], count / machine["multiplied_per_second"]
    floor = harness.floor(machine, count)
    print(
        f"Ceiling: {best / floor:.2f}x, at {floor:.1f} s. Importing torch takes {machine['import_seconds']:.1f} s, the "
        f"matrix products {products:.1f} s at {machine['gflops']:.0f} GFLOP/s in {machine['half'] or 'fp32'}, and "
        f"decoding {decoding:.1f} s on {machine['cores']} cores.\n"
    )
    if options.tenfold:
        more = multiply(options.photos, work / "more", 10 * count)
        harness.compare({f"{10 * count:,} photos": Case(evaluate(model, dataset=more))}, 1)


def validate(options: argparse.Namespace, photos: Path, cores: int, work: Path) -> Case:
    # Without a class map, timm numbers the folders from 0.
    script = "import timm.data; print(*timm.data.ImageNetInfo().label_names(), sep='\\n', file=open('map.txt', 'w'))"
    harness.measure(["-c", script], work)
    data = ["--data-dir", str(photos), "--class-map", str(work / "map.txt"), "--workers", str(cores)]
    speed = ["--amp", "--channels-last", "--pin-mem"] if options.device == "cuda" else ["--batch-size", "8"]
    model = ["--model", options.model, "--pretrained", "--device", options.device]
    return Case([str(options.validate.resolve()), *data, *speed, *model])


if __name__ == "__main__":
    main()

"""Whole-process time and peak memory of scoring 1,000 of 100,000 photos, labelled by folders and by tables."""

import argparse
import csv
import io
import json
import os
import random
import tempfile
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path

import harness
from harness import Case
from PIL import Image

CLASSES = 1000
# This runs in another process, since a child's peak memory starts at its parent's.
MODEL = """
import sys, transformers
model = transformers.AutoModelForImageClassification.from_pretrained(sys.argv[1])
model.config.problem_type = "multi_label_classification"
model.save_pretrained(sys.argv[2])
transformers.AutoImageProcessor.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of ImageNet photos by synset, to crop")
    parser.add_argument("--model", default="swin_tiny_patch4_window7_224", help="a native ImageNet-1k tag")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        run(options, Path(work))


def run(options: argparse.Namespace, work: Path) -> None:
    release = ["-m", "pipeline", "run", options.model, "--skip", "evaluate", "--dry-run", "--json"]
    single = Path(harness.measure(release, work).printed["folder"])
    names = list(json.loads((single / "config.json").read_bytes())["id2label"].values())
    datasets = write_datasets(work, options.photos, names, options.rows)
    harness.measure(["-c", MODEL, str(single), str(multi := work / "multi")], work)
    settings = ["--limit", "1000", "--device", "cpu", "--json", "--dataset"]
    cases = {
        name: Case(["-m", "pipeline", "evaluate", str(multi if "several" in name else single), *settings, str(path)])
        for name, path in datasets.items()
    }
    seconds = harness.compare(cases, options.rounds)
    print("", *(f"{name}: {seconds[name] / seconds['folder']:.2f}x the folder's time" for name in cases), sep="\n")


def write_datasets(work: Path, originals: Path, names: list[str], rows: int) -> dict[str, Path]:
    """Write the same photos into class folders and into one flat folder, with tables beside that."""
    draw, contents = random.Random(0), _crops(originals)
    (flat := work / "flat" / "images").mkdir(parents=True)
    for name in names:
        (work / "folder" / name).mkdir(parents=True)
    for row in range(rows):
        (flat / f"{row}.jpg").write_bytes(next(contents))
        os.link(flat / f"{row}.jpg", work / "folder" / names[row % CLASSES] / f"{row}.jpg")
    several = [sorted({row % CLASSES, *draw.sample(range(CLASSES), 2)}) for row in range(rows)]

    def table(name: str, header: list[str], cells: Iterable[list[object]]) -> Path:
        with (path := flat.parent / name).open("w", newline="") as stream:
            writer = csv.writer(stream)
            writer.writerow(["filename", *header])
            writer.writerows([f"{row}.jpg", *labels] for row, labels in enumerate(cells))
        return path

    def flags(positives: list[int]) -> list[object]:
        cells: list[object] = ["0"] * CLASSES
        for label in positives:
            cells[label] = "1"
        return cells

    return {
        "folder": work / "folder",
        "one label": table("one.csv", ["label"], ([names[row % CLASSES]] for row in range(rows))),
        "one label in 1,000 columns": table("hot.csv", names, (flags([row % CLASSES]) for row in range(rows))),
        "several in a list": table("list.csv", ["labels"], (["|".join(names[n] for n in found)] for found in several)),
        "several in 1,000 columns": table("columns.csv", names, map(flags, several)),
    }


def _crops(originals: Path) -> Iterator[bytes]:
    """Yield distinct crops of the photos, since copies count once. They are small, so 100,000 take under a gigabyte."""
    images = [Image.open(path).convert("RGB").resize((256, 256)) for path in sorted(originals.glob("*/*"))[:200]]
    for left, top, image in product(range(64), range(64), images):
        image.crop((left, top, left + 192, top + 192)).save(stream := io.BytesIO(), "JPEG", quality=60)
        yield stream.getvalue()


if __name__ == "__main__":
    main()

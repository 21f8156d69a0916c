"""Whole-process time and peak memory of a release on the CPU, beside scripts that verify nothing.

Usage: python benchmarks/release.py PHOTOS [ROUNDS [plain|exports]]

"plain" releases Swin-T with the photos as they are. "exports" releases ResNet-50 as three ONNX files, on 1,000 photos.
"""

import sys
import tempfile
from pathlib import Path

import harness
from harness import Case
from photos import multiply

RUN = ["-m", "pipeline", "run", "--dry-run", "--device", "cpu", "--json"]


def plain(photos: Path, work: Path, name: str = "swin_tiny_patch4_window7_224") -> dict[str, Case]:
    harness.measure([*RUN, name, "--until", "fetch"], work)  # so that no case pays for the download
    scored = [*RUN, name, "--dataset", str(photos), "--limit", "all"]
    call = f"import pipeline; pipeline.run({name!r}, dry_run=True, device='cpu', dataset={str(photos)!r}, limit='all')"
    return {
        "run": Case(scored),
        "run again": Case(scored, warm=True),
        "pipeline.run() again": Case(["-c", call], warm=True),
        "run --skip evaluate": Case([*RUN, name, "--skip", "evaluate"]),
        "--help": Case(["-m", "pipeline", "--help"]),
    } | harness.timm_loops(name, photos, harness.machine(name, photos, "cpu")["half"], "export")


def exports(source: Path, work: Path, name: str = "resnet50.a1_in1k") -> dict[str, Case]:
    harness.measure([*RUN, name, "--until", "fetch"], work)
    # hubship calibrates on photos that it does not score, so it is given some more. The script scores its own too.
    with_spare, scored = (multiply(source, work / f"{count}-photos", count) for count in (1128, 1000))
    files = [f"--export={export}" for export in ("onnx", "onnx-fp16", "onnx-int8")]
    return {
        "run with three exports": Case([*RUN, name, "--dataset", str(with_spare), "--limit", "1000", *files]),
        "a script": Case([str(harness.HERE / "release_peer.py"), name, str(scored)]),
    }


def main(photos: str, rounds: str = "3", *chosen: str) -> None:
    for job in chosen or ("plain", "exports"):
        with tempfile.TemporaryDirectory() as work:
            harness.compare({"plain": plain, "exports": exports}[job](Path(photos).resolve(), Path(work)), int(rounds))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])

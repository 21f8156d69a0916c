"""Whole-process time and peak memory of a release on the CPU, beside timm's own export and loop.

Usage: python benchmarks/release.py PHOTOS [TIMM_NAME]
"""

import sys
import tempfile
from pathlib import Path

import harness
from harness import Case


def main(folder: str, name: str = "swin_tiny_patch4_window7_224") -> None:
    photos = Path(folder).resolve()
    run = ["-m", "pipeline", "run", name, "--dry-run", "--device", "cpu", "--json"]
    scored = [*run, "--dataset", str(photos), "--limit", "all"]
    call = f"import pipeline; pipeline.run({name!r}, dry_run=True, device='cpu', dataset={str(photos)!r}, limit='all')"
    cases = {
        "run": Case(scored),
        "run again": Case(scored, warm=True),
        "pipeline.run() again": Case(["-c", call], warm=True),
        "run --skip evaluate": Case([*run, "--skip", "evaluate"]),
        "--help": Case(["-m", "pipeline", "--help"]),
    }
    with tempfile.TemporaryDirectory() as work:
        harness.measure([*run, "--until", "fetch"], Path(work))  # so that no case pays for the download
    harness.compare(cases | harness.timm_loops(name, photos, harness.machine(name, photos, "cpu")["half"], "export"), 3)


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])

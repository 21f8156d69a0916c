"""Whole-process time and peak memory of a release on the CPU, beside timm alone. Linux only.

Usage: python benchmarks/release.py PHOTOS [TIMM_NAME]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 3


def measure(command: list[str], work: str) -> tuple[float, float, str]:
    """Seconds, peak gigabytes and stdout."""
    environment = os.environ | {"PIPELINE_CACHE": f"{work}/cache"}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *command], cwd=work, env=environment, stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0)
        err.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{err.read()}")
        return seconds, usage.ru_maxrss * 1024 / 1e9, out.read()


def main(photos: str, name: str = "swin_tiny_patch4_window7_224") -> None:
    photos = str(Path(photos).resolve())
    run = ["-m", "pipeline", "run", name, "--dry-run", "--device", "cpu", "--json"]
    scored = [*run, "--dataset", photos, "--limit", "all"]
    call = f"import pipeline; pipeline.run({name!r}, dry_run=True, device='cpu', dataset={photos!r}, limit='all')"
    peer = [str(Path(__file__).resolve().with_name("peer.py")), name, photos]
    cases = {
        "run, empty cache": scored,
        "run again": scored,
        "pipeline.run() again": ["-c", call],
        "run --skip evaluate --refresh": [*run, "--skip", "evaluate", "--refresh"],
        "--help": ["-m", "pipeline", "--help"],
        "timm alone, fp32": [*peer, "fp32"],
        "timm alone, bf16": [*peer, "bf16"],
    }
    with tempfile.TemporaryDirectory() as work:
        measure([*run, "--until", "fetch"], work)  # so that no case pays for the download

    results: dict[str, list[tuple[float, float, str]]] = {case: [] for case in cases}
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as work:
            for case, command in cases.items():
                results[case].append(measure(command, work))

    print("| Case | Seconds | Peak GB | Top-1 correct |\n|---|---|---|---|")
    for case, rounds in results.items():
        seconds, peaks, outputs = zip(*rounds, strict=True)
        score = json.loads(outputs[0])["evaluate"] if outputs[0].startswith("{") else None
        correct = score["top1_correct"] if score else ""
        print(f"| {case} | {statistics.median(seconds):.2f} | {max(peaks):.2f} | {correct} |")


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])

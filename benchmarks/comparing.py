"""`compare` from the command line and the API, uncached and cached, on some photos and on ten times as many.

Usage: python benchmarks/comparing.py PHOTOS A B [COUNT]
"""

import resource
import shutil
import sys
import tempfile
from pathlib import Path

import harness
import photos


def cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main(source: str, a: str, b: str, count: str = "200") -> None:
    print("| Photos | Through | Case | CPU seconds | Seconds | Peak GB |\n|---|---|---|---|---|---|")
    for size in (int(count), 10 * int(count)):
        with tempfile.TemporaryDirectory() as root:
            work = Path(root)
            folder = str(photos.multiply(Path(source), work / "photos", size))
            command = ["-m", "pipeline", "compare", a, b, "--dataset", folder, "--limit", "all"]
            call = f"import pipeline; pipeline.compare({a!r}, {b!r}, dataset={folder!r}, limit='all'"
            ways = {
                "command line": (command, [*command, "--report", "report.html"]),
                "API": (["-c", f"{call})"], ["-c", f"{call}, report='report.html')"]),
            }
            for way, (plain, reporting) in ways.items():
                shutil.rmtree(work / "cache", ignore_errors=True)
                for case, arguments in {"uncached": plain, "cached": plain, "cached, with a report": reporting}.items():
                    before, (seconds, peak, _) = cpu_seconds(), harness.measure(arguments, work)
                    figures = f"{cpu_seconds() - before:.2f} | {seconds:.2f} | {peak:.2f}"
                    print(f"| {size:,} | {way} | {case} | {figures} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

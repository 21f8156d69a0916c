"""The CPU time of `verify MODEL`, on a small release and on one with about ten times its weights and photos.

Usage: python benchmarks/verification.py PHOTOS [ROUNDS]
"""

import resource
import statistics
import sys
import tempfile
from pathlib import Path

import harness

# Each model with the number of photos that it is scored on. Their weights have 10 MB and 102 MB.
MODELS = {"mobilenetv3_small_100.lamb_in1k": 20, "resnet50.a1_in1k": 200}


def cpu_seconds(arguments: list[str], work: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    harness.measure(arguments, work)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(photos: str, rounds: str = "3") -> None:
    print("| Release | Command line | API | Again, cached |\n|---|---|---|---|")
    for model, limit in MODELS.items():
        with tempfile.TemporaryDirectory() as name:
            work, folder = Path(name), f"releases/{model}"
            build = ["run", model, "--dataset", str(Path(photos).resolve()), "--limit", str(limit), "--dry-run"]
            for exports in ([], ["--export", "onnx"]):
                harness.measure(["-m", "pipeline", *build, *exports], work)
                cases = (
                    ["-m", "pipeline", "verify", folder, "--refresh"],
                    ["-c", f"import pipeline; pipeline.verify({folder!r}, refresh=True)"],
                    ["-m", "pipeline", "verify", folder],
                )
                times = [[cpu_seconds(case, work) for case in cases] for _ in range(int(rounds))]
                medians = " | ".join(f"{statistics.median(column):.2f}" for column in zip(*times, strict=True))
                print(f"| {' '.join([model, *exports])} | {medians} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])

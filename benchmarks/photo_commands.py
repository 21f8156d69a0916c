"""The commands that take photos, with their API twins, on 100 photos and on 1,000. None has a peer.

Usage: python benchmarks/photo_commands.py PHOTOS [ROUNDS [JOB...]]
"""

import sys
import tempfile
from pathlib import Path

import harness
import photos
from harness import Case

MODEL, OTHER = "mobilenetv3_small_100.lamb_in1k", "efficientnet_b0.ra_in1k"
RELEASE = f"{{0}}/releases/{MODEL}"
SCORED = "--dataset {0}/photos --limit all", "dataset='{0}/photos', limit='all'"
LIVE = (
    f"import timm; m = timm.create_model('{MODEL}', pretrained=True);"
    "t = timm.data.create_transform(**timm.data.resolve_model_data_config(m));"
    f"pipeline.run(m, name='m', transform=t, labels='imagenet-1k', dry_run=True, {SCORED[1]})"
)


def twins(command: str, *models: str, photos: bool = True, **options: str) -> tuple[str, str]:
    """Return a job's arguments on the command line, and the same job as a call."""
    flags = [f"--{name} {value}" for name, value in options.items()]
    keywords = [f"{name}={value!r}" for name, value in options.items()]
    if photos:
        flags, keywords = [*flags, SCORED[0]], [*keywords, SCORED[1]]
    return " ".join([command, *models, *flags]), f"pipeline.{command}({', '.join([*map(repr, models), *keywords])})"


JOBS: dict[str, tuple[str | None, str]] = {
    "run": twins("run", MODEL),
    "run of a module": (None, LIVE),
    "run --export onnx-int8": twins("run", MODEL, export="onnx-int8"),
    "run --export web": twins("run", MODEL, export="web"),
    "evaluate --export onnx": twins("evaluate", RELEASE, export="onnx"),
    "compare --report": twins("compare", MODEL, OTHER, report="report.html"),
    "verify": twins("verify", RELEASE, photos=False),
    "verify --dataset": twins("verify", RELEASE),
}


def main(source: str, rounds: str = "3", *chosen: str) -> None:
    for count in (100, 1000):
        with tempfile.TemporaryDirectory() as name:
            photos.multiply(Path(source), Path(name, "photos"), count)
            release = twins("run", MODEL, export="onnx")[0].format(name)
            for command in (release, f"run {OTHER} --until fetch"):  # so that no case pays for a download
                harness.measure(["-m", "pipeline", *command.split()], Path(name))
            cases = {}
            for job in chosen or JOBS:
                command, call = JOBS[job]
                if command:
                    cases[f"{job}, {count}"] = Case(["-m", "pipeline", *command.format(name).split()])
                cases[f"{job}, {count}, API"] = Case(["-c", f"import pipeline; {call.format(name)}"])
            harness.compare(cases, int(rounds))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])

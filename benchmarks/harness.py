"""Times whole processes side by side. Linux only."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent


class Case(NamedTuple):
    arguments: list[str]  # of python
    warm: bool = False  # whether it gets the cache of the case before it, and not an empty one
    before: Callable[[], object] = lambda: None
    token: str = ""  # for a Hub on this machine


class Measured(NamedTuple):
    seconds: float
    peak_gb: float  # of its largest process
    printed: dict[str, Any]  # its JSON output, if any


def measure(arguments: list[str], work: Path, token: str = "") -> Measured:
    # Never with the user's token, so that no benchmark can publish.
    environment = os.environ | {"PIPELINE_CACHE": str(work / "cache"), "HF_TOKEN": token, "HF_TOKEN_PATH": os.devnull}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], cwd=work, env=environment, stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0)
        err.seek(0)
        if status:
            sys.exit(f"{arguments} failed:\n{err.read()}")
        text = out.read().rpartition("--result\n")[2]  # timm's validate.py marks its JSON so
    return Measured(seconds, usage.ru_maxrss * 1024 / 1e9, json.loads(text) if text.startswith("{") else {})


def compare(cases: Mapping[str, Case], rounds: int) -> dict[str, float]:
    """Runs the cases in turn, so that a slow spell hits all alike. Prints a table, and returns the median seconds."""
    results: dict[str, list[Measured]] = {name: [] for name in cases}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as root:
            for name, case in cases.items():
                if not case.warm:
                    for earlier in Path(root).iterdir():  # each can leave gigabytes
                        shutil.rmtree(earlier)
                    work = Path(tempfile.mkdtemp(dir=root))
                case.before()
                results[name].append(measure(case.arguments, work, case.token))
                print(f"{name}: {results[name][-1].seconds:.2f} s", file=sys.stderr)

    medians = {name: statistics.median(run.seconds for run in runs) for name, runs in results.items()}
    print("| Case | Median seconds | Range | Peak GB | Top-1 % |\n|---|---|---|---|---|")
    for name, runs in results.items():
        seconds, peaks, printed = zip(*runs, strict=True)
        top1 = (printed[0].get("evaluate") or printed[0]).get("top1", "")
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"| {name} | {medians[name]:.2f} | {spread} | {max(peaks):.2f} | {top1} |")
    return medians


def machine(model: str, photos: Path, device: str) -> dict[str, Any]:
    """See `ceiling.py`. In another process, since a child's peak memory starts at its parent's."""
    return measure([str(HERE / "ceiling.py"), model, str(photos), device], photos).printed


def floor(machine: Mapping[str, Any], photos: int) -> float:
    """Return the seconds for importing torch, decoding, and the matrix products, with every core at its best rate."""
    on_cpus = machine["import_seconds"] / machine["cores"] + photos / machine["decoded_per_second"]
    products = photos / machine["multiplied_per_second"]
    return max(on_cpus + products * machine["shares_cores"], machine["import_seconds"] + products)


def timm_loops(model: str, photos: Path, half: str | None, *export: str) -> dict[str, Case]:
    """bf16 is left out where the CPU lacks it, since it is then several times slower."""
    return {
        f"timm's loop, {precision}": Case([str(HERE / "peer.py"), model, str(photos), precision, *export])
        for precision in ("fp32", *filter(None, [half]))
    }

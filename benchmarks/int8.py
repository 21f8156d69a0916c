"""Size, accuracy and latency of the searched int8 file, beside fp32 and ONNX Runtime's default dynamic int8."""

import argparse
import logging
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import harness
import loky
import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from pipeline.targets.onnx import FILE, INPUT
from pipeline.targets.shared.quantising import running, search

MODELS = (
    "mobilenetv3_small_100.lamb_in1k",
    "resnet50.a1_in1k",
    "convnext_tiny.fb_in1k",
    "swin_tiny_patch4_window7_224.ms_in1k",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of ImageNet photos by synset")
    parser.add_argument("--models", nargs="+", default=MODELS, help="timm names with their tags")
    parser.add_argument("--releases", type=Path, help="a folder that keeps the fp32 releases between runs")
    parser.add_argument("--unscored", type=int, default=64, help="photos for the search; the others are scored")
    parser.add_argument("--seed", type=int, default=0, help="of the division of the photos")
    parser.add_argument("--max-drop", type=float, default=1.0)
    parser.add_argument("--rounds", type=int, default=30, help="timed runs of each file, on one thread at batch 1")
    options = parser.parse_args()

    print("| Model | File | MB | Right | Changed | ms | Notes |\n|---|---|---|---|---|---|---|")
    speedups = []
    for model in options.models:
        with tempfile.TemporaryDirectory() as work:
            speedups.append(compare(model, options, Path(work)))
    print(f"\nThe searched files are {statistics.geometric_mean(speedups):.2f}x as fast as the default dynamic ones.")


def compare(model: str, options: argparse.Namespace, work: Path) -> float:
    """Print a row for each of the model's files, and return how many times as fast ours is as the default."""
    releases = (options.releases or work).resolve()
    files = {"fp32": releases / model / FILE, "default dynamic": work / "default.onnx", "searched": work / "int8.onnx"}
    if not files["fp32"].exists():
        settings = ["--skip", "evaluate", "--export", "onnx", "--dry-run", "--out", str(releases)]
        harness.measure(["-m", "pipeline", "run", model, *settings], work)
    labels = in_child(save_pixels, model, options.photos, options.seed, work / "pixels.npy")[options.unscored :]
    scored = np.load(work / "pixels.npy", mmap_mode="r")[options.unscored :]
    notes = {"searched": in_child(timed_search, files["fp32"], files["searched"], work / "pixels.npy", options)}
    in_child(quantise_by_default, files["fp32"], files["default dynamic"])

    answers = {name: running.outputs(file, scored).argmax(1) for name, file in files.items()}
    times = milliseconds(files, np.array(scored[:1]), options.rounds)
    for name, file in files.items():
        right, changed = (answers[name] == labels).sum(), (answers[name] != answers["fp32"]).sum()
        cells = f"{file.stat().st_size / 1e6:.1f} | {right} of {len(labels)} | {changed} | {times[name]:.2f}"
        print(f"| {model} | {name} | {cells} | {notes.get(name, '')} |", flush=True)
    return times["default dynamic"] / times["searched"]


def in_child[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Call the function in a new process, so that no step's memory counts towards another's."""
    with loky.ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def save_pixels(model: str, folder: Path, seed: int, file: Path) -> np.ndarray:
    """Save the photos in a random order as timm prepares them, and return their classes."""
    import timm
    from PIL import Image

    config = timm.data.resolve_data_config(timm.get_pretrained_cfg(model).to_dict())
    transform, synsets = timm.data.create_transform(**config), timm.data.ImageNetInfo().label_names()
    paths = np.random.default_rng(seed).permutation(sorted(folder.glob("*/*")))
    np.save(file, np.stack([transform(Image.open(path).convert("RGB")).numpy() for path in paths]))
    return np.array([synsets.index(path.parent.name) for path in paths])


def timed_search(fp32_file: Path, int8_file: Path, pixels: Path, options: argparse.Namespace) -> str:
    """Run the search, and return what it chose and what that took."""
    unscored, scored = np.split(np.load(pixels, mmap_mode="r"), [options.unscored])
    start = time.perf_counter()
    choice = search.search(fp32_file, int8_file, unscored, "softmax", options.max_drop, len(scored))
    seconds, peak_gb = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    cost = f"{seconds:.0f} s ({time.process_time():.0f} s of CPU) and {peak_gb:.1f} GB"
    return f"{choice.method}; {choice.expected_changes:.2f}% expected to change; found in {cost}"


def quantise_by_default(fp32_file: Path, int8_file: Path) -> None:
    """Write the usual web file: `quantize_dynamic` on all operators, with uint8 weights."""
    logging.disable(logging.WARNING)
    model = onnx.load(fp32_file)
    model.graph.ClearField("value_info")  # The quantiser fails on the exporter's shapes.
    quantization.quantize_dynamic(model, int8_file, weight_type=quantization.QuantType.QUInt8)


def milliseconds(files: dict[str, Path], batch: np.ndarray, rounds: int) -> dict[str, float]:
    """Return each file's median CPU time. The files take turns, so that a slow spell hits all alike."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = {name: onnxruntime.InferenceSession(file, options) for name, file in files.items()}
    times: dict[str, list[float]] = {name: [] for name in files}
    for _ in range(rounds):
        for name, session in sessions.items():
            session.run(None, {INPUT: batch})  # It brings this file's weights back into the CPU's cache.
            start = time.thread_time()
            session.run(None, {INPUT: batch})
            times[name].append(1000 * (time.thread_time() - start))
    return {name: statistics.median(values) for name, values in times.items()}


if __name__ == "__main__":
    main()

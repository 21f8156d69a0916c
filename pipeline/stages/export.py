"""Write the verified model as ONNX or ncnn, and run each export in its own runtime against that model."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from pipeline.core import machine_failures
from pipeline.core.errors import CheckError
from pipeline.core.files import File
from pipeline.core.progress import counting, log
from pipeline.evaluation.photos import readers, selection
from pipeline.evaluation.pixels import decoding
from pipeline.evaluation.records import Sample
from pipeline.models import devices, loading, probes
from pipeline.models.records import ModelFiles
from pipeline.recipe import Export
from pipeline.recipe.values import ExportFormat
from pipeline.sources.records import Fetched, ModelSource
from pipeline.targets import ncnn, onnx
from pipeline.targets.base import ExportError, Plain
from pipeline.targets.records import ExportCheck, Exported
from pipeline.targets.shared import candidates, comparison

EXPORTERS = {"onnx": onnx.EXPORTER, "ncnn": ncnn.EXPORTER}

_PROBES = ((500, 375), (333, 500), (640, 480), (256, 256))


def run(
    work: Path, source: ModelSource, fetch: Fetched, convert: ModelFiles, sample: Sample | None, exports: Export
) -> Exported:
    model, transform = loading.module(convert), loading.transform(convert)
    synthetic = [transform(probes.image(*size)) for size in _PROBES]
    output = "logits" if source.labels.outputs else "pooler_output"
    storages = {name: exports.ncnn_storage if name == "ncnn" else "fp32" for name in exports.formats}

    with devices.full_precision():
        found = {
            name: _write(name, candidates.of(source, fetch.model, convert, name), model, synthetic, output, work / name)
            for name in exports.formats
        }
        # Only a sound export goes on, so that no fault can hide in the tolerance of fp16.
        sound = all(one.max_diff <= one.tolerance(model, "fp32") for one in found.values())
        if not sound:
            sample, storages = None, dict.fromkeys(storages, "fp32")
        elif sample or "fp16" in storages.values():
            if storages.get("ncnn") == "fp16":
                ncnn.halve(work / "ncnn")
            images = _photos(sample, exports.images, transform) if sample else synthetic
            found = _compare(model, exports.formats, work, images)
        checks = [
            ExportCheck(
                format=name,
                ok=one.max_diff <= (tolerance := one.tolerance(model, storages[name])),
                runtime=f"{EXPORTERS[name].runtime} {version(EXPORTERS[name].runtime)}",
                storage=storages[name],
                dataset=sample.dataset.name if sample else None,
                images=one.images,
                max_diff=one.max_diff,
                tolerance=tolerance,
                changed=one.changed if source.labels.outputs else None,
            )
            for name, one in found.items()
        ]
    files = {path.relative_to(work).as_posix(): File.at(path) for path in sorted(work.glob("*/*"))}
    return Exported(checks=tuple(checks), files=files)


def _write(
    name: ExportFormat, candidates: Iterator[Any], model: Any, images: list[torch.Tensor], output: str, folder: Path
) -> comparison.Agreement:
    """The first form that agrees on `images`, or else the last one that runs."""
    log.info("  %s ...", name)
    exporter, found, problem = EXPORTERS[name], None, "timm has no counterpart to it, which this format needs"
    for form in candidates:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            exporter.write(Plain(form), torch.stack(images[:2]), output, folder)
            with exporter.opened(folder) as forward:
                found = comparison.compare(model, {name: forward}, images)[name]
        except (ExportError, RuntimeError) as error:
            machine_failures.raise_if_one(error)
            problem = str(error).partition("\n")[0][:300]
            continue
        if found.max_diff <= found.tolerance(model, "fp32"):
            break
    if not found:
        raise CheckError(
            f"The model does not export to {name}: {problem}.",
            f"Nothing was published. Leave --export {name} out; docs/exports.md lists the families that export.",
        )
    return found


def _compare(
    model: Any, formats: list[ExportFormat], work: Path, images: Iterable[torch.Tensor]
) -> dict[ExportFormat, comparison.Agreement]:
    try:
        with ExitStack() as stack:
            runtimes = {name: stack.enter_context(EXPORTERS[name].opened(work / name)) for name in formats}
            return comparison.compare(model, runtimes, images)
    except ExportError as error:
        machine_failures.raise_if_one(error)
        raise CheckError(f"An export stopped working: {error}.", "Nothing was published. Free some memory.") from error


def _photos(sample: Sample, most: int, transform: loading.Transform) -> Iterator[torch.Tensor]:
    every = selection.photos_of(sample)
    count = min(most, len(every))
    photos = [every[n * len(every) // count] for n in range(count)]
    with counting("photos through the exports", count) as advance:
        for photo, encoded in zip(photos, readers.read(sample.dataset, photos), strict=True):
            yield transform(decoding.decode(photo.id, decoding.content(photo.id, encoded)))
            advance(1)

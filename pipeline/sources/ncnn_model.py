"""Copies, tries out and checks the files of an existing ncnn model."""

import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from pipeline.checks.records import Check, VerificationError, Verified
from pipeline.core.errors import InputError
from pipeline.core.filenames import CARD, LABELS, NCNN_BIN, NCNN_PARAM
from pipeline.core.files import File
from pipeline.formats import suffixes
from pipeline.formats.ncnn import model as ncnn
from pipeline.formats.ncnn import report, trial
from pipeline.formats.records import NcnnReport
from pipeline.models.records import ModelFiles
from pipeline.recipe import Configure
from pipeline.recipe.values import NO_LABELS, GivenLabels
from pipeline.sources.records import Assumption, InputFile, Origin


def copy(work: Path, origin: Origin, param: Path) -> Origin:
    """Write the model into `work` under a release's file names, with the card and labels of a release that it is in."""
    ncnn.read(param).write(work / NCNN_PARAM)
    released = filter(None, (suffixes.file_in_release(param, name) for name in (CARD, LABELS)))
    beside = {path.name: File.at(shutil.copyfile(path, work / path.name)) for path in released}
    local = ModelFiles(folder=work, files={name: File.at(work / name) for name in (NCNN_PARAM, NCNN_BIN)})
    inputs = (InputFile.at(param), InputFile.at(suffixes.bin_of(param)))
    return origin.model_copy(update={"local": local, "beside": beside, "inputs": inputs})


def try_out(name: str, files: ModelFiles, settings: Configure) -> tuple[NcnnReport, tuple[Assumption, ...]]:
    """Run the model at the recipe's shapes, or else at usual ones. Return its report, and what was assumed."""
    model = ncnn.read(files.folder / NCNN_PARAM)
    shapes = {blob: tuple(shape) for blob, shape in (settings.input_shapes or {}).items()}
    if unknown := shapes.keys() - model.inputs:
        raise InputError(f"{name} has no input {min(unknown)}.", f"Its inputs are {', '.join(model.inputs)}.")
    if side := settings.input_size:
        images = {blob: shape for blob, shape in trial.candidate_shapes(model)[0].items() if len(shape) == 3}
        shapes = {blob: trial.image_shape(shape[0], side) for blob, shape in images.items()} | shapes
    found = report.describe(model, shapes)
    if found.problem:
        raise InputError(
            f"{name} does not run {'with the given shapes' if shapes else 'at any usual size'}: {found.problem}.",
            f"Give the shapes in a recipe, as in `configure.input_shapes: {{{model.inputs[0]}: [3, 240, 320]}}`.",
        )
    for key, values in (("mean", settings.mean), ("std", settings.std)):
        if values and len(values) not in (1, found.in_channels):
            raise InputError(f"configure.{key} has {len(values)} values, and not one per channel.", "Correct it.")
    return found, tuple(_assumptions(model, found, settings, shapes.keys()))


def _assumptions(
    model: ncnn.Model, found: NcnnReport, settings: Configure, given: Collection[str]
) -> Iterator[Assumption]:
    """Yield what the card's snippet must guess, since neither the files nor the recipe state it."""
    inputs = {name: list(shape or ()) for name, shape in found.inputs.items()}
    layers = (layer for layer in model.layers if layer.type == "Input")
    stated = {layer.outputs[0]: [layer[axis] for axis in "cdhw" if layer[axis] > 0] for layer in layers}
    if not found.scale and any(name not in given and stated[name] != shape for name, shape in inputs.items()):
        yield Assumption(setting="configure.input_shapes", value=inputs)  # An upscaler takes any size.
    first, *others = inputs.values()
    if not others and len(first) == 3 and first[0] in (1, 3):  # It takes one photo.
        for key, value in (("mean", 0.0), ("std", 1.0)):
            if not getattr(settings, key):
                yield Assumption(setting=f"configure.{key}", value=[value] * first[0])


def class_names(origin: Origin, found: NcnnReport, given: GivenLabels) -> tuple[str, ...]:
    """Return the names that `--labels` stands for, or else those of the release that the model is in."""
    if not given and LABELS in origin.beside:
        return tuple(origin.beside[LABELS].path.read_text(encoding="utf-8").splitlines())
    if not given or given == NO_LABELS:
        return ()
    from pipeline.models import labels

    if [len(shape or ()) for shape in found.outputs.values()] != [1]:
        raise InputError(f"{origin.id} does not give one score per class.", "Leave --labels out.")
    return tuple(labels.names_of(labels.from_option(given, found.out_channels or 0)))


def verify(files: ModelFiles, original: InputFile, found: NcnnReport) -> Verified:
    """Check that the released weights are the `original` bytes and all numbers, and that ncnn runs the files."""
    model = ncnn.read(files.folder / NCNN_PARAM)
    same = files.files[NCNN_BIN].sha256 == original.sha256
    broken = [
        layer.name for layer in model.layers if any(np.isnan(blob.array).any() for blob in layer.weights.values())
    ]
    if not same or broken:
        weights = f"those of {broken[0]} are not all numbers" if broken else "they differ from the source's"
    else:
        weights = f"the source's bytes; its {len(model.layers):,} layers read them to the last one"

    outputs = model.run(trial.random_inputs({name: shape for name, shape in found.inputs.items() if shape}))
    if odd := [name for name, array in outputs.items() if not np.isfinite(array).all()]:
        ran = f"its output {odd[0]} is not finite"
    else:
        ran = "on random input in 0..1, every layer gets a shape that it takes, and every output is finite"

    checks = (Check(name="weights", ok=same and not broken, detail=weights), Check(name="run", ok=not odd, detail=ran))
    verified = Verified(device="cpu", max_logit_diff=None, checks=checks)
    if not all(check.ok for check in checks):
        raise VerificationError(verified, "Check the model's weights, and the shapes of its inputs.")
    return verified

"""An existing ncnn model as a source. It is released as it is."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from pipeline.core.errors import InputError
from pipeline.core.filenames import CARD, LABELS, NCNN_BIN, NCNN_PARAM
from pipeline.core.files import File
from pipeline.formats import suffixes
from pipeline.formats.ncnn import model as ncnn
from pipeline.formats.ncnn import report, trial
from pipeline.models.records import ModelFiles
from pipeline.recipe import Configure
from pipeline.sources import label_file
from pipeline.sources.records import InputFile, NcnnSource, Origin


def copy(work: Path, origin: Origin, param: Path) -> Origin:
    ncnn.read(param).write(work / NCNN_PARAM)
    released = filter(None, (suffixes.released_with(param, name) for name in (CARD, LABELS)))
    beside = {path.name: File.at(shutil.copyfile(path, work / path.name)) for path in released}
    local = ModelFiles(folder=work, files={name: File.at(work / name) for name in (NCNN_PARAM, NCNN_BIN)})
    given = (InputFile.at(param), InputFile.at(suffixes.bin_of(param)))
    return origin.model_copy(update={"local": local, "beside": beside, "given": given})


def describe(origin: Origin, files: ModelFiles, settings: Configure, labels: str | Sequence[str] | None) -> NcnnSource:
    model = ncnn.read(files.folder / NCNN_PARAM)
    given = {name: tuple(shape) for name, shape in (settings.input_shapes or {}).items()}
    if unknown := given.keys() - model.inputs:
        raise InputError(f"{origin.id} has no input {min(unknown)}.", f"Its inputs are {', '.join(model.inputs)}.")
    if side := settings.input_size:
        images = {name: shape for name, shape in trial.guesses(model)[0].items() if len(shape) == 3}
        given = {name: trial.at(shape[0], side) for name, shape in images.items()} | given
    found = report.describe(model, given)
    if found.problem:
        raise InputError(
            f"{origin.id} does not run {'with the given shapes' if given else 'at any usual size'}: {found.problem}.",
            f"Give the shapes in a recipe, as in `configure.input_shapes: {{{model.inputs[0]}: [3, 240, 320]}}`.",
        )
    for name, values in (("mean", settings.mean), ("std", settings.std)):
        if values and len(values) not in (1, found.in_channels):
            raise InputError(f"configure.{name} has {len(values)} values, and not one per channel.", "Correct it.")
    names: Sequence[str] = ()
    if not labels and LABELS in origin.beside:
        names = origin.beside[LABELS].path.read_text(encoding="utf-8").splitlines()
    if labels and labels != label_file.NONE:
        from pipeline.models import labels as known

        if [len(shape or ()) for shape in found.outputs.values()] != [1]:
            raise InputError(f"{origin.id} does not give one score per class.", "Leave --labels out.")
        names = known.names_of(known.from_option(labels, found.out_channels or 0))
    return NcnnSource(**dict(origin), report=found, names=tuple(names), shapes_given=bool(given))

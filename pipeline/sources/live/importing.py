"""Turns a captured module into a model folder, with the timm architecture that computes what the module did."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import load_file, save_file

from pipeline.checks import observed, tracing
from pipeline.checks.subject import distance
from pipeline.core.errors import InputError
from pipeline.core.files import File
from pipeline.formats.tensors import require_finite, save_safetensors
from pipeline.models import devices, folders, labels, timm_writer
from pipeline.models.folders.timm_format import TimmFolder
from pipeline.recipe import Configure
from pipeline.sources import architectures, checkpoint_model
from pipeline.sources.live.capture import WEIGHTS
from pipeline.sources.records import Imported, InputFile, Origin
from pipeline.training.checkpoint import Tensors
from pipeline.training.choice import Pick
from pipeline.training.run_folder import Run

OBSERVED = "observed.safetensors"
_ATTEMPTS = 8
_LIKELY_THE_SAME = 1e-4  # of the largest output; this only chooses, and the checks decide


def about(path: Path) -> dict[str, Any]:
    """Return what a captured file says beside its tensors."""
    with safe_open(path, "pt") as file:
        return dict(json.loads(file.metadata()["about"]))


def import_module(work: Path, origin: Origin, path: Path, settings: Configure) -> Origin:
    """Write the model folder and the observations into `work`, and return the origin with both."""
    known, saved = about(path), load_file(path)
    if "unreadable" in known and not settings.input_size:
        raise InputError(
            f"hubship cannot read the transform: {known['unreadable']}.",
            "Add those steps, or state the preprocessing in a recipe. The release is still held to the transform.",
        )
    weights = {key.removeprefix(WEIGHTS): tensor for key, tensor in saved.items() if key.startswith(WEIGHTS)}
    require_finite(weights)
    observations = {key: tensor for key, tensor in saved.items() if not key.startswith(WEIGHTS)}
    stated = settings.model_copy(update=known.get("preprocessing", {}) | settings.model_dump(exclude_none=True))
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        save_safetensors(checkpoint := Path(scratch, origin.id), weights)
        inputs = (InputFile.at(checkpoint),)
        imported = _closest(Path(scratch), checkpoint, _candidates(stated, known, weights), observations)
        folder = folders.of(imported.model)
        assert isinstance(folder, TimmFolder)
        if names := known["names"]:
            _require_one_each(names, folder.outputs)
        independent = False if known["softmax"] else None
        local = timm_writer.move(folder.path, work, folder.blueprint, names, independent=independent)
    save_file(observations, work / OBSERVED, {"about": json.dumps({"edge": known["edge"]})})
    # Whatever was assumed of the network or the pixels, the checks compare it with the user's own objects.
    update = {"local": local, "beside": {OBSERVED: File.at(work / OBSERVED)}, "inputs": inputs}
    return origin.model_copy(update=update)


def _candidates(settings: Configure, known: dict[str, Any], weights: Tensors) -> Iterator[Configure]:
    """Yield the settings to try, each with an architecture."""
    named = settings.arch or known.get("architecture")
    for name in [named] if named else islice(architectures.fitting(weights), _ATTEMPTS):
        yield settings.model_copy(update={"arch": name})
    if named and (pooling := known.get("global_pool")):  # No tensor shows whether it takes a maximum or an average.
        yield settings.model_copy(
            update={"arch": named, "model_args": {"global_pool": pooling} | (settings.model_args or {})}
        )


def _closest(scratch: Path, checkpoint: Path, candidates: Iterator[Configure], observations: Tensors) -> Imported:
    """Return the first import that gives the module's outputs, or else the first that fits its tensors at all."""
    fitting, refusals, wanted = [], [], observations[observed.FP32]
    for settings in candidates:
        work = Path(tempfile.mkdtemp(dir=scratch))
        try:
            fitting.append(checkpoint_model.write(work, Pick(checkpoint, "raw", None), Run(work), settings))
        except InputError as error:
            refusals.append(error)
            continue
        with devices.full_precision():
            got = tracing.forward(folders.of(fitting[-1].model).load(), observations[observed.INPUT])
        if distance(got, wanted) <= _LIKELY_THE_SAME * wanted.abs().max():
            return fitting[-1]
        if len(fitting) > 1:
            shutil.rmtree(work)
    if fitting:
        return fitting[0]
    raise (
        refusals[0]
        if refusals
        else InputError(
            "No architecture of timm fits the module's tensors.",
            "hubship releases a backbone that timm has, with a linear head. If it is one, name it with arch=.",
        )
    )


def _require_one_each(names: list[str], outputs: int) -> None:
    if not labels.fit(len(names), outputs):
        cause = f"The module has {outputs:,} outputs, and labels has {len(names):,} names."
        raise InputError(cause, "Give a name for each output, in their order.")

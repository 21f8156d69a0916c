"""Finds the export that `evaluate` scores in place of a model's weights: one of a release, or anybody's ONNX file."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pipeline import targets
from pipeline.core import extras, machine_failures
from pipeline.core.cache import Cache
from pipeline.core.errors import InputError
from pipeline.core.filenames import CONFIG, PROCESSOR
from pipeline.core.files import File
from pipeline.evaluation.records import Evaluated, Sample
from pipeline.hub import download
from pipeline.models.records import ModelFiles
from pipeline.recipe.values import TARGETS
from pipeline.sources import fetching, resolving
from pipeline.sources.records import Origin
from pipeline.stages import evaluate
from pipeline.targets.base import ExportError, Target
from pipeline.targets.onnx import AnyOnnxFile

_SUFFIXES = (".onnx", ".param")
_IN_A_REPO = re.compile(r"(?:hf://)?([\w.-]+/[\w.-]+)/(.+)")


class Export(NamedTuple):
    """An export on this machine, and the model whose processor and labels it takes."""

    origin: Origin
    settings: ModelFiles  # without weights
    target: Target
    folder: Path
    files: dict[str, File]

    def score(self, model: ModelFiles, sample: Sample, cache: Cache) -> Evaluated:
        """Score it. `model` is `settings`, with whatever the options say of it."""
        try:
            return evaluate.score_export(model, self.target, self.folder, self.files, sample, cache)
        except ExportError as error:
            machine_failures.raise_if_machine_failure(error)
            raise InputError(
                f"{self.target.main_file} cannot be scored: {error}.",
                "Give a file that takes this processor's pixels, and gives the logits or the pooled embedding.",
            ) from error


def locate(typed: str, option: str | None, revision: str | None, cache: Cache) -> Export | None:
    """Return the export that MODEL is or that `--export` names, or None if the model's own weights are meant."""
    if not option and typed.lower().endswith(_SUFFIXES) and not Path(typed).expanduser().is_dir():
        typed, option = _split(typed)
    if not option:
        return None
    root = Path(typed).expanduser().absolute()
    origin = Origin(id=root.name) if root.is_dir() else resolving.identify_model(typed, cache)
    origin = fetching.pin(origin, revision)
    if root.is_dir():
        listed = [path.relative_to(root).as_posix() for pattern in ("*", "*/*") for path in root.glob(pattern)]
    else:
        listed = download.list_files(origin.repo, origin.revision) if origin.repo and origin.revision else []

    def fetch(names: Iterable[str]) -> dict[str, File]:
        if root.is_dir():
            return {name: File.at(root / name) for name in names}
        return {name: download.weights(str(origin.repo), str(origin.revision), name) for name in names}

    if origin.is_tag:
        settings = fetching.settings(origin)
    elif CONFIG in listed:
        found = fetch(name for name in (CONFIG, PROCESSOR) if name in listed)
        settings = ModelFiles(folder=found[CONFIG].path.parent, files=found)
    else:
        raise InputError(f"{typed} has no {CONFIG}.", "Give the repo or the folder with the file's processor as MODEL.")
    origin = origin.model_copy(update={"local": settings}) if root.is_dir() else origin

    target = _target(option)
    if option not in listed and (elsewhere := Path(option).expanduser().absolute()).is_file():
        beside = (path for path in elsewhere.parent.iterdir() if path.name.startswith(elsewhere.name))
        return Export(origin, settings, _target(elsewhere.name), elsewhere.parent, {p.name: File.at(p) for p in beside})
    if target.main_file not in listed:
        there = ", ".join(sorted(name for name in listed if name.endswith(_SUFFIXES))) or "none"
        raise InputError(f"{typed} has no {target.main_file}.", f"Its exports are: {there}.")
    files = fetch(name for name in listed if name.startswith((target.main_file, *target.files)))
    folder = files[target.main_file].path.parents[target.main_file.count("/")]
    return Export(origin, settings, target, folder, files)


def _split(typed: str) -> tuple[str, str]:
    """Return the model and the export that the path of a file within a folder or a repo stands for."""
    if (path := Path(typed).expanduser().absolute()).is_file():
        if root := next((folder for folder in path.parents[:2] if (folder / CONFIG).is_file()), None):
            return str(root), path.relative_to(root).as_posix()
        raise InputError(
            f"{typed} lies beside no {CONFIG}, so its preprocessing and its labels are unknown.",
            f"Give the repo or the folder with its processor as MODEL, and --export {typed}.",
        )
    if not (found := _IN_A_REPO.fullmatch(typed)) or not download.may_be_repo(found[1]) or Path(found[1]).is_dir():
        raise InputError(f"The file {typed} does not exist.", "Give a path, or hf://NS/NAME/FILE.")
    return found[1], found[2]


def _target(option: str) -> Target:
    """Return the target that has this name or this file, and make sure that its runtime is installed."""
    every = [targets.named(name) for name in TARGETS]
    if target := next((one for one in every if option.lower() == one.name or option in one.files[:1]), None):
        target.require()
        return target
    if not option.lower().endswith(".onnx"):
        raise InputError(f"There is no export named {option}.", f"Give an .onnx file, or one of: {', '.join(TARGETS)}.")
    extras.require(option, "onnxruntime", extra="onnx")
    return AnyOnnxFile(option)

"""From what a user typed to a model's files on this machine. Only a timm name imports torch."""

import re
from collections.abc import Iterable
from pathlib import Path

from pipeline.core.cache import Cache
from pipeline.core.errors import InputError, UnknownRepoError
from pipeline.core.filenames import CARD, CONFIG, WEIGHTS
from pipeline.core.files import File
from pipeline.core.records import Record
from pipeline.formats import suffixes
from pipeline.hub import download
from pipeline.models.records import ModelFiles
from pipeline.sources.records import Origin
from pipeline.training import run_folder

_PICKLED = "pytorch_model.bin"
_KINDS = f"Give a timm name, a Hub repo as NS/NAME, or a folder that holds {CONFIG}."


class _Lookup(Record):
    origin: Origin | None


def identify(typed: str, cache: Cache) -> Origin:
    """Makes no request. A folder wins over a Hub repo that is spelled the same."""
    if found := tag_beside_a_path(typed, cache):
        return found
    if (folder := Path(typed).expanduser().absolute()).is_dir() and typed:
        names = _needed(typed, (path.name for path in folder.iterdir()))
        local = ModelFiles(folder=folder, files={name: File.at(folder / name) for name in names})
        beside = {CARD: File.at(folder / CARD)} if (folder / CARD).is_file() else {}
        return Origin(id=folder.resolve().name, local=local, beside=beside)

    name = typed.strip().removeprefix("hf-hub:")
    is_path = bool(set(name).intersection("/\\"))
    may_be_tag = name.lower().startswith("timm/") or not (is_path or folder.is_file())
    if may_be_tag and (found := tag(typed, cache, required=not is_path)):
        return found
    if not download.may_be_repo(name):
        raise InputError(f"The model {typed} is not a folder.", _KINDS)
    return Origin(id=name, repo=name)


def tag_beside_a_path(typed: str, cache: Cache, out: Path | None = None) -> Origin | None:
    """Return the timm model that `typed` names, if something of that name also lies in the working directory.

    Raises if that could be a source too. It cannot if it holds no model, or if it is the model's release in `out`.
    """
    path = Path(typed)
    is_model_file = run_folder.is_checkpoint(typed) or suffixes.is_keras(typed) or suffixes.is_param(typed)
    if is_model_file or not re.fullmatch(r"(?i)(timm/)?\w[\w.-]*", typed) or not path.exists():
        return None
    if not (found := tag(typed, cache)):
        return None
    is_source = path.is_file() or (path / CONFIG).is_file() or suffixes.param_of(path) or run_folder.is_run(path)
    if is_source and not (out and (out / found.name).resolve() == path.resolve()):
        kind = "file" if path.is_file() else "folder"
        raise InputError(
            f"{typed} is both a {kind} here and the name of a timm model.",
            f"Write ./{typed} for the {kind}, or {'hf-hub:' if '/' in typed else 'timm/'}{typed} for timm's model.",
        )
    return found


def tag(typed: str, cache: Cache, *, required: bool = False) -> Origin | None:
    def look_up(work: Path) -> _Lookup:
        from pipeline.sources import timm_registry

        return _Lookup(origin=timm_registry.lookup(typed) if required or timm_registry.knows(typed) else None)

    return cache.step("tag", [typed, required], _Lookup, look_up).origin


def pin(origin: Origin, revision: str | None) -> Origin:
    if not origin.repo:
        if revision:
            raise InputError(f"{origin.id} is not on the Hub, so it has no revisions.", "Leave --revision out.")
        return origin
    try:
        return origin.model_copy(update={"revision": download.pin(origin.repo, revision)})
    except UnknownRepoError:
        if origin.is_tag:
            raise
        if origin.checkpoint:
            missing = (
                f"The checkpoint {origin.repo}/{origin.checkpoint} is no file here, and its repo is not on the Hub."
            )
            raise InputError(missing, "Check the path, and set HF_TOKEN for a private repo.") from None
        remedy = "Nor does the Hub show a model of that name. Check it, and set HF_TOKEN for a private one."
        raise InputError(f"The model {origin.id} is not a folder.", remedy) from None


def settings(origin: Origin) -> ModelFiles:
    """What there is of a pinned model without its weights."""
    if origin.local:
        return origin.local
    paths = []
    if origin.repo and origin.revision:
        names = [CONFIG] if origin.is_tag else _needed(origin.repo, download.listing(origin.repo, origin.revision))
        paths = [download.optional(origin.repo, origin.revision, name) for name in names if name.endswith(CONFIG)]
    files = {path.name: File.at(path) for path in paths if path}
    folder = files[CONFIG].path.parent if files else Path()
    return ModelFiles(folder=folder, files=files, timm_name=origin.id if origin.is_tag else None)


def files(origin: Origin, work: Path) -> ModelFiles:
    """All of a pinned model. `work` takes what is not from the Hub."""
    if origin.local:
        if changed := [name for name, file in origin.local.files.items() if not file.is_unchanged()]:
            raise InputError(f"{changed[0]} of {origin.id} has changed, or is not on this machine.", "Run it again.")
        return origin.local
    repo, commit = origin.repo, origin.revision
    if not (repo and commit):
        found = {Path(str(origin.url)).name: download.url(str(origin.url), work)}
    elif origin.is_tag:
        pickled = not download.optional(repo, commit, WEIGHTS) and download.optional(repo, commit, _PICKLED)
        found = {name: download.weights(repo, commit, name) for name in [_PICKLED if pickled else WEIGHTS]}
    else:
        found = {name: download.weights(repo, commit, name) for name in _needed(repo, download.listing(repo, commit))}
    folder = next(iter(found.values())).path.parent
    return ModelFiles(folder=folder, files=found, timm_name=origin.id if origin.is_tag else None)


def cached_files(origin: Origin, cache: Cache) -> ModelFiles:
    return origin.local or cache.step("model", origin, ModelFiles, lambda work: files(origin, work))


def _needed(where: str, listed: Iterable[str]) -> list[str]:
    """The files that decide the answers: the settings, and the weights in the form that the libraries prefer."""
    names = sorted(name for name in listed if "/" not in name and not name.startswith("."))
    weights = [WEIGHTS] if WEIGHTS in names else [name for name in names if name.endswith(".safetensors")]
    weights = weights or [name for name in names if name.startswith("pytorch_model") and name.endswith(".bin")]
    if CONFIG not in names or not weights:
        raise InputError(
            f"{where} has no {CONFIG if weights else 'weights for PyTorch'}.",
            f"Give a model as Transformers or timm saves it, with {CONFIG} and {WEIGHTS}.",
        )
    return [*(name for name in names if name.endswith((CONFIG, ".index.json"))), *weights]

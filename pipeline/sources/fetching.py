"""Pins a source to a commit, and brings its files to this machine."""

from collections.abc import Iterable
from pathlib import Path

from pipeline.core.cache import Cache
from pipeline.core.errors import InputError, RefusedError, UnknownRepoError
from pipeline.core.filenames import CONFIG, WEIGHTS
from pipeline.core.files import File
from pipeline.hub import download
from pipeline.models.records import ModelFiles
from pipeline.sources.records import Origin

# A tag's weights, in the order of preference. timm's loader also reads open_clip's files, and takes the vision tower.
_TAG_WEIGHTS = (WEIGHTS, "pytorch_model.bin", "open_clip_model.safetensors", "open_clip_pytorch_model.bin")
USUAL_WEIGHTS = (*_TAG_WEIGHTS, f"{WEIGHTS}.index.json")  # Nearly every model's repo has one of these.


def pin(origin: Origin, revision: str | None) -> Origin:
    """Return the origin with the commit that `revision` stands for now, if it is on the Hub."""
    if not origin.repo:
        if revision:
            raise InputError(f"{origin.id} is not on the Hub, so it has no revisions.", "Leave --revision out.")
        return origin
    try:
        return origin.model_copy(update={"revision": download.pin(origin.repo, revision)})
    except UnknownRepoError:
        if origin.is_tag:
            raise
        if origin.address:
            missing = f"The checkpoint {origin.repo}/{origin.address} is no file here, and its repo is not on the Hub."
            raise InputError(missing, "Check the path, and set HF_TOKEN for a private repo.") from None
        remedy = "Nor does the Hub show a model of that name. Check it, and set HF_TOKEN for a private one."
        raise InputError(f"The model {origin.id} is not a folder.", remedy) from None


def settings(origin: Origin) -> ModelFiles:
    """Return the JSON files of a pinned model, without downloading its weights."""
    if origin.local:
        return origin.local
    paths = []
    if (repo := origin.repo) and (commit := origin.revision):
        names = [CONFIG] if origin.is_tag else needed_files(repo, download.list_files(repo, commit))
        paths = [download.file_if_present(repo, commit, name) for name in names if name.endswith(CONFIG)]
    files = {path.name: File.at(path) for path in paths if path}
    folder = files[CONFIG].path.parent if files else Path()
    return ModelFiles(folder=folder, files=files, timm_name=origin.id if origin.is_tag else None)


def files(origin: Origin, work: Path) -> ModelFiles:
    """Return all files of a pinned model. A download that is not from the Hub goes into `work`."""
    if origin.local:
        if changed := [name for name, file in origin.local.files.items() if not file.is_unchanged()]:
            raise InputError(f"{changed[0]} of {origin.id} has changed, or is not on this machine.", "Run it again.")
        return origin.local
    repo, commit = origin.repo, origin.revision
    if not (repo and commit):
        found = {Path(str(origin.url)).name: download.from_url(str(origin.url), work)}
    elif origin.is_tag:
        name = _weights_of_tag(repo, commit)
        found = {name: download.weights(repo, commit, name)}
    else:
        found = {
            name: download.weights(repo, commit, name) for name in needed_files(repo, download.list_files(repo, commit))
        }
    folder = next(iter(found.values())).path.parent
    return ModelFiles(folder=folder, files=found, timm_name=origin.id if origin.is_tag else None)


def _weights_of_tag(repo: str, commit: str) -> str:
    """Return the name of the weights in a tag's repo. If it has none, return the usual name for the error to give."""
    try:
        return next((name for name in _TAG_WEIGHTS if download.file_if_present(repo, commit, name)), WEIGHTS)
    except RefusedError:  # A mirror's 404 does not say that only the file is missing, but its listing does.
        listed = download.list_files(repo, commit)
        return next((name for name in _TAG_WEIGHTS if name in listed), WEIGHTS)


def cached_files(origin: Origin, cache: Cache) -> ModelFiles:
    """Return all files of a pinned model, through the cache."""
    return origin.local or cache.step("model", origin, ModelFiles, lambda work: files(origin, work))


def local_path(origin: Origin) -> Path:
    """Return where the file or run at a pinned origin's `address` is, after downloading it if need be."""
    address = str(origin.address)
    if origin.repo:
        return download.weights(origin.repo, str(origin.revision), address).path
    if origin.url:  # A URL has no revision, so only downloading it shows whether it changed.
        return Cache(refresh=True).step("url", origin.url, File, lambda work: download.from_url(address, work)).path
    return Path(address)


def needed_files(where: str, listed: Iterable[str]) -> list[str]:
    """Return the files that decide a model's answers: its settings, then its weights in their preferred format."""
    names = sorted(name for name in listed if "/" not in name and not name.startswith("."))
    weights = [WEIGHTS] if WEIGHTS in names else [name for name in names if name.endswith(".safetensors")]
    weights = weights or [name for name in names if name.startswith("pytorch_model") and name.endswith(".bin")]
    if CONFIG not in names or not weights:
        raise InputError(
            f"{where} has no {CONFIG if weights else 'weights for PyTorch'}.",
            f"Give a model as Transformers or timm saves it, with {CONFIG} and {WEIGHTS}.",
        )
    return [*(name for name in names if name.endswith((CONFIG, ".index.json"))), *weights]

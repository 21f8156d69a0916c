"""From the MODEL that `evaluate` takes to files on this machine. Only a timm name imports torch."""

from collections.abc import Iterable
from pathlib import Path

from pipeline.errors import InputError, UnknownRepoError
from pipeline.hub import download
from pipeline.records import CONFIG, WEIGHTS, File, Model, Record
from pipeline.workdir import Cache


class Found(Record):
    name: str
    revision: str | None
    model: Model


class _Tag(Record):
    name: str
    repo: str


def locate(typed: str, revision: str | None, cache: Cache) -> Found:
    """A folder wins over a Hub repo or timm name that is spelled the same."""
    if (folder := Path(typed).expanduser().absolute()).is_dir() and typed:
        if revision:
            raise InputError(f"{typed} is a folder, which has no revisions.", "Leave --revision out.")
        names = _needed(typed, (path.name for path in folder.iterdir()))
        model = Model(folder=folder, files={name: File.at(folder / name) for name in names})
        return Found(name=typed, revision=None, model=model)

    repo = typed.removeprefix("hf-hub:")
    if not set(repo).intersection("/\\") and not folder.is_file():
        tag = cache.step("tag", typed, _Tag, lambda work: _resolve(typed))
        commit = download.pin(tag.repo, revision)
        return cache.step("model", [tag, commit], Found, lambda work: _from_timm(tag, commit))

    remedy = f"Give a folder that holds {CONFIG}, a Hub repo as NS/NAME, or a timm name."
    if download.may_be_repo(repo):
        try:
            commit = download.pin(repo, revision)
        except UnknownRepoError:
            remedy = "Nor does the Hub show a model of that name. Check it, and set HF_TOKEN for a private one."
        else:
            return cache.step("model", [repo, commit], Found, lambda work: _from_hub(repo, commit))
    raise InputError(f"The model {typed} is not a folder.", remedy)


def _resolve(typed: str) -> _Tag:
    from pipeline.sources import timm_model

    name, cfg = timm_model.lookup(typed)
    if not cfg.hf_hub_id or cfg.hf_hub_filename:
        raise InputError(f"timm keeps the weights of {name} in another form than {WEIGHTS}.", "Save it to a folder.")
    return _Tag(name=name, repo=cfg.hf_hub_id)


def _from_timm(tag: _Tag, commit: str) -> Found:
    weights = download.weights(tag.repo, commit, WEIGHTS)
    model = Model(folder=weights.path.parent, files={WEIGHTS: weights}, timm_name=tag.name)
    return Found(name=tag.name, revision=commit, model=model)


def _from_hub(repo: str, commit: str) -> Found:
    files = {name: download.weights(repo, commit, name) for name in _needed(repo, download.listing(repo, commit))}
    return Found(name=repo, revision=commit, model=Model(folder=files[CONFIG].path.parent, files=files))


def _needed(where: str, listed: Iterable[str]) -> list[str]:
    """The files that decide the answers: the settings, and the weights in the form that the libraries prefer."""
    names = sorted(name for name in listed if "/" not in name and not name.startswith("."))
    weights = [name for name in names if name.endswith(".safetensors")]
    weights = weights or [name for name in names if name.startswith("pytorch_model") and name.endswith(".bin")]
    if CONFIG not in names or not weights:
        raise InputError(
            f"{where} has no {CONFIG if weights else 'weights for PyTorch'}.",
            f"Give a model as Transformers or timm saves it, with {CONFIG} and {WEIGHTS}.",
        )
    return [*(name for name in names if name.endswith((CONFIG, ".index.json"))), *weights]

"""The Python API. The command line calls nothing else."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from pipeline import recipe, runner
from pipeline.errors import CheckError, HubshipError, InputError, ServiceError
from pipeline.records import Result

__all__ = ["CheckError", "HubshipError", "InputError", "Result", "ServiceError", "run", "run_all"]

StrPath = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The options of `python -m pipeline run`. One that is absent or None is left to the recipe."""

    out: StrPath | None
    repo: str | None
    dry_run: bool | None
    public: bool | None
    revision: str | None
    dataset: StrPath | None
    split: str | None
    limit: int | Literal["all"] | None
    seed: int | None
    device: str | None
    precision: Literal["auto", "fp32"] | None
    format: Literal["auto", "transformers"] | None
    until: str | None
    skip: Collection[Literal["evaluate"]] | None
    refresh: bool | None
    config: StrPath | None


_SETTINGS = {
    "out": "out",
    "device": "device",
    "revision": "fetch.revision",
    "format": "configure.format",
    **{name: f"evaluate.{name}" for name in ("dataset", "split", "limit", "seed", "precision")},
    **{name: f"publish.{name}" for name in ("repo", "public", "dry_run")},
}


def run(source: StrPath, **options: Unpack[Options]) -> Result:
    """Release one timm name or recipe file. Raises a `HubshipError` on any expected failure."""
    return _release(*_job(source, options), options)


def run_all(sources: Iterable[StrPath], **options: Unpack[Options]) -> Iterator[Result]:
    """Release each source in turn. A failure is a result with `ok` false, and does not stop the others.

    Every recipe is checked before the first release starts.
    """
    jobs = []
    for source in sources:
        try:
            jobs.append(_job(source, options))
        except HubshipError as error:
            yield Result(ok=False, source=os.fspath(source), error=error.failure())
    uses = Counter(settings.publish.repo for _, settings in jobs)
    for name, settings in jobs:
        try:
            if (repo := settings.publish.repo) and not repo.endswith("/") and uses[repo] > 1:
                raise InputError(f"Several sources would replace each other in {repo}.", "Give --repo NS/ instead.")
            yield _release(name, settings, options)
        except HubshipError as error:
            yield error.result or Result(ok=False, source=name, error=error.failure())


def _release(name: str, settings: recipe.Recipe, options: Options) -> Result:
    return runner.release(name, settings, until=options.get("until"), refresh=bool(options.get("refresh")))


def _job(source: StrPath, options: Options) -> tuple[str, recipe.Recipe]:
    """A source's timm name and its effective recipe."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given: dict[str, Any] = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in options.items()}
    skip = given.get("skip") or ()
    if unskippable := set([skip] if isinstance(skip, str) else skip) - {"evaluate"}:
        raise InputError(f"{min(unskippable)} cannot be skipped.", "Only evaluate can; --until stops a run early.")
    flags = {key: given.get(option) for option, key in _SETTINGS.items()} | {"evaluate.skip": bool(skip) or None}

    name = os.fspath(source)
    files = [Path(given["config"])] if given.get("config") is not None else []
    if not name.lower().endswith(recipe.SUFFIXES):
        return name, recipe.load(files, flags)
    settings = recipe.load([*files, Path(name)], flags)
    if not settings.source:
        raise InputError(f"{name} names no model.", "Add `source: <timm name>`, or pass the file as --config.")
    return settings.source, settings

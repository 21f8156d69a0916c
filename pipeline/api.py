"""The Python API. The command line calls nothing else."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from pipeline import recipe, runner
from pipeline.errors import CheckError, HubshipError, InputError, ServiceError
from pipeline.records import LABEL_SETS, Evaluation, Result

__all__ = [
    "CheckError", "Evaluation", "HubshipError", "InputError", "Result", "ServiceError", "evaluate", "run", "run_all",
]  # fmt: skip

StrPath = str | os.PathLike[str]


class _Shared(TypedDict, total=False):
    """An option that is absent or None is left to the recipe."""

    revision: str | None
    dataset: StrPath | None
    split: str | None
    dataset_labels: str | None
    limit: int | Literal["all"] | None
    seed: int | None
    expect_top1: float | None
    device: str | None
    precision: Literal["auto", "fp32"] | None
    refresh: bool | None
    config: StrPath | None


class Options(_Shared, total=False):
    """The options of `python -m pipeline run`."""

    out: StrPath | None
    repo: str | None
    dry_run: bool | None
    public: bool | None
    format: Literal["auto", "transformers"] | None
    until: str | None
    skip: Collection[Literal["evaluate"]] | None


class EvaluateOptions(_Shared, total=False):
    """The options of `python -m pipeline evaluate`."""

    labels: str | None
    predictions: StrPath | None


_SETTINGS = {
    "out": "out",
    "device": "device",
    "revision": "fetch.revision",
    "format": "configure.format",
    **{
        name: f"evaluate.{name}"
        for name in ("dataset", "split", "dataset_labels", "limit", "seed", "precision", "expect_top1")
    },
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
            yield (
                error.result
                if isinstance(error.result, Result)
                else Result(ok=False, source=name, error=error.failure())
            )


def evaluate(model: StrPath, **options: Unpack[EvaluateOptions]) -> Evaluation:
    """Score a Hub repo, a folder or a timm name. Raises a `HubshipError` on any expected failure."""
    settings = recipe.load(*_layers(options, EvaluateOptions))
    labels, predictions = options.get("labels"), options.get("predictions")
    if labels is not None and labels.lower() not in LABEL_SETS:
        raise InputError(f"There is no label set named {labels}.", f"Give --labels one of: {', '.join(LABEL_SETS)}.")
    return runner.evaluate(
        os.fspath(model),
        settings,
        labels=labels and labels.lower(),
        predictions=Path(predictions).expanduser() if predictions else None,
        refresh=bool(options.get("refresh")),
    )


def _release(name: str, settings: recipe.Recipe, options: Options) -> Result:
    return runner.release(name, settings, until=options.get("until"), refresh=bool(options.get("refresh")))


def _layers(options: Mapping[str, Any], allowed: type) -> tuple[list[Path], dict[str, object]]:
    """The recipe files and the flags that `options` stand for."""
    if unknown := options.keys() - allowed.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given: dict[str, Any] = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in options.items()}
    skip = given.get("skip") or ()
    if unskippable := set([skip] if isinstance(skip, str) else skip) - {"evaluate"}:
        raise InputError(f"{min(unskippable)} cannot be skipped.", "Only evaluate can; --until stops a run early.")
    flags = {key: given.get(option) for option, key in _SETTINGS.items()} | {"evaluate.skip": bool(skip) or None}
    return [Path(given["config"])] if given.get("config") is not None else [], flags


def _job(source: StrPath, options: Options) -> tuple[str, recipe.Recipe]:
    """A source's timm name and its effective recipe."""
    name = os.fspath(source)
    files, flags = _layers(options, Options)
    if not name.lower().endswith(recipe.SUFFIXES):
        return name, recipe.load(files, flags)
    settings = recipe.load([*files, Path(name)], flags)
    if not settings.source:
        raise InputError(f"{name} names no model.", "Add `source: <timm name>`, or pass the file as --config.")
    return settings.source, settings

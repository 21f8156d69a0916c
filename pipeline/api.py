"""The Python API. The command line calls nothing else.

Each function imports what it needs, since the Hub's client alone takes longer to import than many commands to run.
"""

import gc
import os
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from pipeline.commands.records import Audit, Blended, Collected, Evaluation, Listed
from pipeline.core.errors import CheckError, HubshipError, InputError, ServiceError, reporting_file_errors
from pipeline.core.housekeeping import CacheSize
from pipeline.core.progress import log
from pipeline.recipe.values import LABEL_SETS, ExportFormat
from pipeline.sources.records import Inspection
from pipeline.stages.records import Result
from pipeline.training.records import Fit

if TYPE_CHECKING:
    import torch

    from pipeline.commands.catalogue import Job
    from pipeline.formats.ncnn.model import Model as NcnnModel
    from pipeline.training.resume import Resume

__all__ = [
    "Audit", "CheckError", "Evaluation", "HubshipError", "InputError", "Result", "ServiceError",
    "blend", "cache", "collect", "curves", "evaluate", "inspect", "list_models", "load_checkpoint", "matrix", "push",
    "read_keras", "read_ncnn", "run", "run_all", "verify",
]  # fmt: skip

type StrPath = str | os.PathLike[str]


class _Shared(TypedDict, total=False):
    """An option that is absent or None is left to the recipe."""

    revision: str | None
    dataset: StrPath | None
    split: str | None
    dataset_labels: str | None
    limit: int | Literal["all"] | None
    seed: int | None
    resolution: Literal["train", "test"] | None
    device: str | None
    precision: Literal["auto", "fp32"] | None
    refresh: bool | None
    config: StrPath | None


class PushOptions(TypedDict, total=False):
    """The options of `python -m pipeline push`."""

    repo: str | None
    dry_run: bool | None
    public: bool | None
    pr: bool | None
    tag: str | None
    replace: bool | None
    unnamed: bool | None
    config: StrPath | None


class _Own(TypedDict, total=False):
    arch: str | None
    weights: Literal["raw", "ema", "best"] | None
    metric: str | None
    labels: StrPath | None


class Options(_Shared, _Own, PushOptions, total=False):
    """The options of `python -m pipeline run`."""

    out: StrPath | None
    license: str | None
    in_chans: int | None
    num_classes: int | None
    ray: str | None
    min_images: int | None
    expect_top1: float | None
    format: Literal["auto", "transformers", "timm"] | None
    export: Collection[ExportFormat] | ExportFormat | None
    until: str | None
    skip: Collection[Literal["evaluate"]] | None


class EvaluateOptions(_Shared, total=False):
    """The options of `python -m pipeline evaluate`."""

    labels: str | None
    predictions: StrPath | None
    expect_top1: float | None


class VerifyOptions(_Shared, _Own, total=False):
    """The options of `python -m pipeline verify`."""

    source_revision: str | None


class CollectOptions(TypedDict, total=False):
    """The options of `python -m pipeline collect`."""

    weights: Literal["raw", "ema"] | None
    metric: str | None
    whole: bool
    logs_only: bool
    update: bool
    dry_run: bool


_SETTINGS = {
    "out": "out",
    "device": "device",
    "revision": "fetch.revision",
    "license": "card.license",
    "format": "configure.format",
    **{name: f"fetch.{name}" for name in ("weights", "metric")},
    **{name: f"configure.{name}" for name in ("resolution", "arch", "labels", "in_chans", "num_classes")},
    **{
        name: f"evaluate.{name}"
        for name in ("dataset", "split", "dataset_labels", "limit", "seed", "precision", "min_images", "expect_top1")
    },
    **{name: f"publish.{name}" for name in ("repo", "public", "pr", "tag", "replace", "unnamed", "dry_run")},
}


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Importing torch makes very many objects that live until exit, and scanning them for cycles takes seconds."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], 100_000))
    try:
        yield
    finally:
        gc.set_threshold(*before)


@_seldom_collecting()
def run(source: StrPath, **options: Unpack[Options]) -> Result:
    """Release one model, checkpoint, run or recipe. Raises a `HubshipError` on any expected failure."""
    from pipeline.commands import catalogue

    job = catalogue.job(os.fspath(source), *_layers(options, Options))
    with closing(_attempts([job], options)) as attempts:
        return next(attempts)()


def run_all(sources: Iterable[StrPath], **options: Unpack[Options]) -> Iterator[Result]:
    """Release each name, recipe or glob. A failure is a result with `ok` false, and does not stop the others.

    Every recipe is checked before the first release starts.
    """
    from pipeline.commands import catalogue

    names = [os.fspath(source) for source in ([sources] if isinstance(sources, str) else sources)]
    done = 0
    try:
        jobs, failures = catalogue.jobs(names, *_layers(options, Options))
        yield from failures
        names = [job.source for job in jobs]
        for done, attempt in enumerate(_attempts(jobs, options), 1):
            yield catalogue.outcome(names[done - 1], attempt)
    except HubshipError as error:  # one that they all share
        yield from (catalogue.failed(name, error) for name in names[done:])


def push(folder: StrPath, **options: Unpack[PushOptions]) -> Result:
    """Publish a folder that `run` built, if it is unchanged. Raises a `HubshipError` on any expected failure."""
    from pipeline.commands import catalogue
    from pipeline.commands import push as pushing

    settings = catalogue.load(*_layers(options, PushOptions))
    return pushing.run(Path(folder).expanduser().resolve(), settings.publish)


def cache(*, clean: bool = False) -> CacheSize:
    """The cache's place and size. `clean` first removes all that no running process needs."""
    from pipeline.core import housekeeping

    with reporting_file_errors():
        return housekeeping.report(clean=clean)


def matrix(recipes: Iterable[StrPath], repo: str | None = None) -> list[dict[str, str]]:
    """Each recipe's path, a name that is unique among them, and its destination: a CI job's matrix."""
    from pipeline.commands import catalogue

    jobs, failures = catalogue.jobs([os.fspath(path) for path in recipes], [], {"publish.repo": repo})
    for failure in filter(None, (result.error for result in failures)):
        raise InputError(failure.cause, failure.remedy)
    return [
        {
            "recipe": job.source,
            "name": job.label,
            "repo": catalogue.repo_of(job) or "",
            "unnamed": "" if job.recipe.publish.names_its_repo else "true",
        }
        for job in jobs
    ]


@_seldom_collecting()
def evaluate(model: StrPath, **options: Unpack[EvaluateOptions]) -> Evaluation:
    """Score a Hub repo, a folder or a timm name. Raises a `HubshipError` on any expected failure."""
    from pipeline import recipe
    from pipeline.stages import runner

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


@_seldom_collecting()
def verify(model: StrPath, against: StrPath, **options: Unpack[VerifyOptions]) -> Audit:
    """Audit a Hub repo or a folder. A failed check raises a `CheckError`, whose `result` is the `Audit`."""
    from pipeline import recipe
    from pipeline.commands import audit

    return audit.run(
        os.fspath(model),
        os.fspath(against),
        recipe.load(*_layers(options, VerifyOptions)),
        source_revision=options.get("source_revision"),
        refresh=bool(options.get("refresh")),
    )


@_seldom_collecting()
def list_models(pattern: str = "*") -> list[Listed]:
    """timm's pretrained tags that fit a glob, each with the format that `run` gives it."""
    from pipeline.commands import listing
    from pipeline.core import housekeeping
    from pipeline.core.cache import Cache

    with reporting_file_errors(), housekeeping.in_use():
        return listing.formats(pattern, Cache())


@_seldom_collecting()
def inspect(path: StrPath) -> Inspection:
    """What a training log, a checkpoint, a run's folder, a Keras file or an ncnn model holds."""
    from pipeline.commands import inspection

    with reporting_file_errors():
        return inspection.inspect(Path(path).expanduser())


def curves(
    logs: Iterable[StrPath],
    out: StrPath,
    *,
    metric: str | Sequence[str] = (),
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    loss_scale: float | str = "linear",
    fit: tuple[float, float] | None = None,
    extend_to: float | None = None,
) -> list[Fit]:
    """Draw logs or runs into a PNG or SVG file, or write their points as CSV. Returns the fitted lines."""
    from pipeline.commands import inspection
    from pipeline.training import curves as drawing

    view = drawing.View([metric] if isinstance(metric, str) else metric, xlim, ylim, loss_scale, fit, extend_to)
    paths = [Path(path).expanduser() for path in ([logs] if isinstance(logs, str | os.PathLike) else logs)]
    with reporting_file_errors():
        return drawing.write(inspection.logs(paths), Path(out).expanduser(), view.checked())


@_seldom_collecting()
def collect(run: StrPath, out: StrPath, **options: Unpack[CollectOptions]) -> Collected:
    """Copy a run's config, log, and best and last weights, strip one checkpoint, or convert a Keras file."""
    from pipeline.commands import collect as collecting

    with reporting_file_errors():
        return collecting.run(Path(run).expanduser(), Path(out).expanduser(), **options)


@_seldom_collecting()
def blend(a: StrPath, b: StrPath, *, alpha: float, out: StrPath) -> Blended:
    """Write `alpha * a + (1 - alpha) * b`, of two ncnn models, checkpoints or releases."""
    from pipeline.commands import blend as blending

    with reporting_file_errors():
        return blending.run(os.fspath(a), os.fspath(b), alpha, Path(out).expanduser().absolute())


def read_ncnn(path: StrPath) -> "NcnnModel":
    """A `.param` with the `.bin` beside it, to look at, edit, run and write."""
    from pipeline.formats.ncnn import model

    with reporting_file_errors():
        return model.read(Path(path).expanduser())


def read_keras(path: StrPath) -> dict[str, "torch.Tensor"]:
    """A Keras file's weights as a PyTorch state dict. What is assumed or left out is logged as a warning."""
    from pipeline.training import keras_state

    with reporting_file_errors():
        state, notes = keras_state.read(Path(path).expanduser())
    log.warning("%s", " ".join(notes))
    return state


def load_checkpoint(model: "torch.nn.Module", path: StrPath, weights: Literal["raw", "ema"] = "raw") -> "Resume":
    """Load a checkpoint strictly into `model`, and return its `optimizer`, `scaler` and `start_epoch`."""
    from pipeline.training import resume

    with reporting_file_errors():
        return resume.load(model, Path(path).expanduser(), weights)


def _attempts(jobs: list["Job"], options: Options) -> Generator[Callable[[], Result]]:
    from pipeline.commands import catalogue

    return catalogue.release(
        jobs, until=options.get("until"), refresh=bool(options.get("refresh")), ray=options.get("ray")
    )


def _layers(options: Mapping[str, Any], allowed: type) -> tuple[list[Path], dict[str, object]]:
    """The recipe files and the flags that `options` stand for."""
    if unknown := options.keys() - allowed.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given: dict[str, Any] = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in options.items()}
    skip = given.get("skip") or ()
    if unskippable := set([skip] if isinstance(skip, str) else skip) - {"evaluate"}:
        raise InputError(f"{min(unskippable)} cannot be skipped.", "Only evaluate can; --until stops a run early.")
    flags = {key: given.get(option) for option, key in _SETTINGS.items()} | {"evaluate.skip": bool(skip) or None}
    if export := given.get("export"):
        flags["export.formats"] = export if isinstance(export, str) else list(export)
    return [Path(given["config"])] if given.get("config") is not None else [], flags

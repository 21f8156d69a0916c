"""The Python API. The command line calls nothing else.

Each function imports what it needs, since the Hub's client alone takes longer to import than many commands to run.
`recipe.options` decides which keywords `run`, `push`, `evaluate` and `verify` take.
"""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pipeline import recipe
from pipeline.commands.records import Audit, Blended, Collected, Evaluation, Listed
from pipeline.core import housekeeping
from pipeline.core.cache import Cache
from pipeline.core.errors import CheckError, HubshipError, InputError, ServiceError, reporting_file_errors
from pipeline.core.garbage import seldom_collected
from pipeline.core.progress import log
from pipeline.evaluation.comparison.records import Comparison
from pipeline.recipe.options import layers
from pipeline.sources.records import Inspection
from pipeline.stages.records import Result
from pipeline.training.records import Fit

if TYPE_CHECKING:
    import torch

    from pipeline.commands.catalogue import Job
    from pipeline.formats.ncnn.model import Model as NcnnModel
    from pipeline.training.resume import Resume

__all__ = [
    "Audit", "CheckError", "Comparison", "Evaluation", "HubshipError", "InputError", "Result", "ServiceError",
    "blend", "cache", "collect", "compare", "curves", "evaluate", "inspect", "list_models", "load_checkpoint", "matrix",
    "push", "read_keras", "read_ncnn", "run", "run_all", "verify",
]  # fmt: skip

type StrPath = str | os.PathLike[str]


@seldom_collected()
def run(source: "StrPath | torch.nn.Module", **options: Any) -> Result:
    """Release one model, checkpoint, run or recipe, with the options of the `run` command as keywords.

    A `torch.nn.Module` also needs `name` and its validation `transform`, and takes its class names as `labels`. Any
    expected failure raises a `HubshipError`.
    """
    from pipeline.commands import catalogue

    if not isinstance(source, str | os.PathLike):
        from pipeline.commands import live

        with live.captured(source, options) as (path, remaining):
            return run(path, **remaining)
    job = catalogue.job(os.fspath(source), *layers("run", options))
    with closing(_attempts([job], options)) as pending:
        return next(pending)()


def run_all(sources: Iterable[StrPath], **options: Any) -> Iterator[Result]:
    """Release each name, recipe or glob. A failure is a result with `ok` false, and does not stop the others.

    Every recipe is checked before the first release starts.
    """
    from pipeline.commands import attempts, catalogue

    names = [os.fspath(source) for source in ([sources] if isinstance(sources, str) else sources)]
    done = 0
    try:
        jobs, failures = catalogue.jobs(names, *layers("run", options))
        yield from failures
        names = [job.source for job in jobs]
        for done, attempt in enumerate(_attempts(jobs, options), 1):
            yield attempts.outcome(names[done - 1], attempt)
    except HubshipError as error:  # It concerns every source that is left.
        yield from (attempts.failed(name, error) for name in names[done:])


def push(folder: StrPath, **options: Any) -> Result:
    """Publish a folder that `run` built, if it is unchanged, with the options of the `push` command as keywords."""
    from pipeline.commands import attempts, push

    return push.run(Path(folder).expanduser().resolve(), attempts.load(*layers("push", options)).publish)


def cache(*, clean: bool = False) -> housekeeping.CacheSize:
    """Return the cache's place and size. With `clean`, first remove all that no running process needs."""
    with reporting_file_errors():
        return housekeeping.report(clean=clean)


def matrix(recipes: Iterable[StrPath], repo: str | None = None) -> list[dict[str, str]]:
    """Return a CI job's matrix: each recipe's path, a name that is unique among them, and its destination."""
    from pipeline.commands import catalogue

    jobs, failures = catalogue.jobs([os.fspath(path) for path in recipes], [], {"publish.repo": repo})
    if failures and (error := failures[0].error):
        raise InputError(error.cause, error.remedy)
    return [
        {
            "recipe": job.source,
            "name": job.label,
            "repo": catalogue.repo_of(job) or "",
            "unnamed": "" if job.recipe.publish.names_its_repo else "true",
        }
        for job in jobs
    ]


@seldom_collected()
def evaluate(model: StrPath, **options: Any) -> Evaluation:
    """Score a Hub repo, a folder or a timm name, with the options of the `evaluate` command as keywords."""
    from pipeline.commands import claims, evaluate

    settings, table = recipe.load(*layers("evaluate", options)), options.get("predictions")
    predictions = Path(table).expanduser() if table else None
    export = os.fspath(options["export"]) if options.get("export") else None
    result = evaluate.run(
        os.fspath(model),
        settings,
        _cache(options),
        label_set=options.get("labels"),
        predictions=predictions,
        export=export,
    )
    return claims.beside(result, settings, _cache(options))


@seldom_collected()
def verify(model: StrPath, against: StrPath | None = None, **options: Any) -> Audit:
    """Check a Hub repo or a folder against its own `release.json`, and `against` its source if one is given.

    A failed check raises a `CheckError`, whose `result` is the `Audit`.
    """
    from pipeline.commands import verify

    source, revision = None if against is None else os.fspath(against), options.get("source_revision")
    return verify.run(os.fspath(model), source, *layers("verify", options), _cache(options), source_revision=revision)


@seldom_collected()
def compare(a: StrPath, b: StrPath, **options: Any) -> Comparison:
    """Score two models on the same photos and test whether `b` is better, with the options of `compare` as keywords."""
    from pipeline.commands import compare

    settings, page = recipe.load(*layers("compare", options)), options.get("report")
    models = (os.fspath(a), options.get("revision_a")), (os.fspath(b), options.get("revision_b"))
    report_path = Path(page).expanduser() if page else None
    return compare.run(models, settings, _cache(options), label_set=options.get("labels"), report_path=report_path)


@seldom_collected()
def list_models(pattern: str = "*") -> list[Listed]:
    """Return timm's pretrained tags that fit a glob, each with the format that `run` gives it."""
    from pipeline.commands import listing

    with reporting_file_errors(), housekeeping.in_use():
        return listing.formats(pattern, Cache())


@seldom_collected()
def inspect(path: StrPath) -> Inspection:
    """Return what a training log, a checkpoint, a run's folder, a Keras file or an ncnn model holds."""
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
    """Draw logs or runs into a PNG or SVG file, or write their points as CSV. Return the fitted lines."""
    from pipeline.commands import inspection
    from pipeline.training import curves

    view = curves.View([metric] if isinstance(metric, str) else metric, xlim, ylim, loss_scale, fit, extend_to)
    paths = [Path(path).expanduser() for path in ([logs] if isinstance(logs, str | os.PathLike) else logs)]
    with reporting_file_errors():
        return curves.write(inspection.logs(paths), Path(out).expanduser(), view.checked())


@seldom_collected()
def collect(run: StrPath, out: StrPath, **options: Any) -> Collected:
    """Copy a run's config, log, and best and last weights, strip one checkpoint, or convert a Keras file."""
    from pipeline.commands import collect

    with reporting_file_errors():
        return collect.run(Path(run).expanduser(), Path(out).expanduser(), **options)


@seldom_collected()
def blend(a: StrPath, b: StrPath, *, alpha: float, out: StrPath) -> Blended:
    """Write `alpha * a + (1 - alpha) * b`, for two ncnn models, checkpoints or releases."""
    from pipeline.commands import blend

    with reporting_file_errors():
        return blend.run(os.fspath(a), os.fspath(b), alpha, Path(out).expanduser().absolute())


def read_ncnn(path: StrPath) -> "NcnnModel":
    """Read a `.param` and the `.bin` beside it as a model that can be edited, run and written."""
    from pipeline.formats.ncnn import model

    with reporting_file_errors():
        return model.read(Path(path).expanduser())


def read_keras(path: StrPath) -> dict[str, "torch.Tensor"]:
    """Return a Keras file's weights as a PyTorch state dict. What is assumed or left out is logged as a warning."""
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


def _cache(options: dict[str, Any]) -> Cache:
    return Cache(refresh=bool(options.get("refresh")))


def _attempts(jobs: list["Job"], options: dict[str, Any]) -> Generator[Callable[[], Result]]:
    from pipeline.commands import catalogue

    until, refresh = options.get("until"), bool(options.get("refresh"))
    return catalogue.release(jobs, until=until, refresh=refresh, ray=options.get("ray"))

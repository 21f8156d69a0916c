"""Which of a run's checkpoints is the best. A score is credited only to the step that earned it."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pipeline.core import progress
from pipeline.core.errors import InputError, MachineError
from pipeline.training import checkpoint, history, run_folder
from pipeline.training.records import Log, WeightsKind
from pipeline.training.run_folder import Run

# The layouts of the checkpoints that go with a log's dialect.
_WRITERS = {
    "swin": ("swin", "deit"),
    "deit": ("deit",),
    "timm": ("timm",),
    "openmmlab": ("mmengine",),
    "trainer": ("state dict",),
}


class Pick(NamedTuple):
    path: Path
    weights: WeightsKind
    step: int | None
    score: float | None = None
    notes: tuple[str, ...] = ()
    is_best: bool = True  # by its score or its name; otherwise it is merely the last


class Chooser:
    def __init__(self, run: Run, paths: list[Path], metric: str | None = None, *, alone: bool = False) -> None:
        """Of a file that was given `alone`, nobody expects the run's best, and the log beside it may be another's."""
        self.log, self._folder, self._alone = run.log, run.folder, alone
        # Each file is opened at most once. Its tensors are dropped, since a run can have hundreds of large checkpoints.
        self._metadata = cache(lambda path: checkpoint.read(path).without_tensors())
        if alone and self.log and self._metadata(paths[0]).layout.name not in _WRITERS[self.log.dialect.split("-")[0]]:
            self.log = None
        self.unit = self.log.unit if self.log else "epoch"
        self.metric = _metric(self.log, metric or None, run.settings.get("eval_metric"))
        self.steps = dict(self._readable(paths))
        if self.log and history.may_hide_ema(self.log):
            largest = self._metadata(max(self.steps, key=lambda path: path.stat().st_size))
            if "ema" in largest.weights:
                self.log = history.credit_ema(self.log, run.settings | largest.settings)
        series = self.log.series if self.log else {"raw": {}, "ema": {}}
        self._scores = {kind: dict(metrics.get(str(self.metric), ())) for kind, metrics in series.items()}

    def last(self) -> tuple[Path, int | None]:
        """The fullest of the latest step's files."""
        steps = self.steps
        if len(steps) > 1 and not any(step is not None for step in steps.values()):
            raise InputError(
                f"{self._folder} has {len(steps)} checkpoints, and none says which step it is from.",
                "Give the one that you mean.",
            )
        path = max(steps, key=lambda p: (-1 if steps[p] is None else steps[p], "last" in p.name, p.stat().st_size))
        return path, steps[path]

    def best(self, kind: WeightsKind) -> Pick | None:
        """The saved step at which these weights scored best, and the first of a tie."""
        scores = self._scores[kind]
        for path, step in self._ranked(scores):
            if kind in self.kinds(path):
                return Pick(path, kind, step, scores[step], () if self._alone else tuple(self._surprises(kind, step)))
        return None

    def _surprises(self, kind: WeightsKind, step: int) -> Iterator[str]:
        scores, metric = self._scores[kind], str(self.metric)
        if scores[step] != (top := history.best(metric, list(scores.items()))).value:
            yield (
                f"The best {self.unit} of the {kind} weights, {top.steps[0]} with {metric} {top.value:.6g}, has no "
                f"checkpoint. The best saved one is {step}, with {scores[step]:.6g}."
            )
        if self.log and (last := max(n for _, n in self._ranked(scores) if scores[n] == scores[step])) > step:
            losses = [name for name in self.log.series[kind] if "loss" in name and name != metric]
            hint = f" --metric {losses[0]} goes by the validation loss." if losses else ""
            yield f"Later {kind} weights, up to {self.unit} {last}, tie with those of {step} in {metric}.{hint}"

    def pick(self, asked: str | None) -> Pick:
        """`asked` is raw, ema or best. None is the best where that is known, and else the last raw weights."""
        kinds: list[WeightsKind] = [kind for kind in ("raw", "ema") if asked in (kind, "best", None)]
        if scored := list(filter(None, map(self.best, kinds))):
            return max(scored, key=lambda pick: history.rank(str(self.metric), pick.score or 0))
        if len(kinds) == 1:  # timm and mmengine validate only the EMA where there is one
            for path, step in self._ranked(self._scores["ema" if asked == "raw" else "raw"]):
                if asked in self.kinds(path):
                    note = f"The {asked} weights have no score. This is the best saved {self.unit} of the others."
                    return Pick(path, kinds[0], step, notes=(note,))
        if named := self._named_best(asked):
            return named
        path, last = self.last()
        held = self.kinds(path)
        if asked == "best" and (len(self.steps) > 1 or len(held) > 1):
            raise InputError(
                f"No log gives a score to a checkpoint of {self._folder}, so the best weights are unknown.",
                "Give --weights raw or ema, or put the log beside the checkpoints.",
            )
        kind = kinds[0] if len(kinds) == 1 else held[0]
        self._metadata(path).tensors(kind)  # which says so if they are absent
        notes = ("No checkpoint has a score, so this is the last.",) if len(self.steps) > 1 else ()
        return Pick(path, kind, last, notes=notes, is_best=False)

    def _named_best(self, asked: str | None) -> Pick | None:
        """Where no log decides, the file that the saver itself calls the best."""
        named = [path for path in self.steps if "best" in path.name.lower()]
        named = [path for path in named if ("ema" in path.name) == (asked == "ema")] or named
        if len(named) != 1 or (asked is None and len(self.steps) == 1):
            return None
        saved = self._metadata(named[0])
        # These three validate the EMA where there is one.
        judged = "ema" in saved.weights and saved.layout.name in ("timm", "mmengine", "lightning")
        usual: WeightsKind = "ema" if judged else next(iter(saved.weights))
        kind: WeightsKind = "raw" if asked == "raw" else "ema" if asked == "ema" else usual
        saved.tensors(kind)  # which says so if they are absent
        return Pick(
            named[0], kind, self.steps[named[0]], notes=("No log gives it a score. It is the best by its name.",)
        )

    def kinds(self, path: Path) -> tuple[WeightsKind, ...]:
        return tuple(self._metadata(path).weights)

    def _ranked(self, scores: dict[int, float]) -> Iterator[tuple[Path, int]]:
        saved = [(path, step) for path, step in self.steps.items() if step is not None and step in scores]
        return iter(sorted(saved, key=lambda one: (-history.rank(str(self.metric), scores[one[1]]), one[1])))

    def _step(self, path: Path) -> int | None:
        if (named := run_folder.step_in_name(path, self.unit)) is not None:
            return named
        stated = self._metadata(path).step(self.unit)
        if isinstance(stated, str):  # ConvNeXt saves "best" and "best-ema" whenever top-1 rises
            top = self.log.best["ema" if "ema" in stated else "raw"].get("top1") if self.log else None
            return top.steps[0] if top and stated.startswith("best") else None
        return stated

    def _readable(self, paths: list[Path]) -> Iterator[tuple[Path, int | None]]:
        errors = []
        for path in paths:
            try:
                yield path, self._step(path)
            except MachineError:
                raise
            except InputError as error:  # half written, or no checkpoint at all
                errors.append(error)
        if errors and len(errors) == len(paths):
            raise errors[0]
        for skipped in errors:
            progress.log.warning("Left out: %s", skipped.cause)


def _metric(log: Log | None, asked: str | None, recorded: object) -> str | None:
    names = list(dict.fromkeys(name for metrics in log.series.values() for name in metrics)) if log else []
    if asked and asked not in names:
        raise InputError(f"The log has no metric {asked}.", f"It has: {', '.join(names[:12]) or 'none'}.")
    own = next((name for name in (asked, recorded, f"eval_{recorded}") if name in names), None)
    return str(own) if own else history.leading_metric(log) if log else None

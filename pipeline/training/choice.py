"""Choose a run's best checkpoint. A score is credited only to the step that earned it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pipeline.core import progress
from pipeline.core.errors import InputError, MachineError
from pipeline.training import checkpoint, history, monitored, run_folder, trainer_state
from pipeline.training.records import Log, WeightsKind
from pipeline.training.run_folder import Run

_KINDS: tuple[WeightsKind, ...] = ("raw", "ema")
# For each log dialect, the checkpoint layouts that the same training script can write.
_LAYOUTS = {
    "swin": ("swin", "deit"),
    "deit": ("deit",),
    "timm": ("timm",),
    "openmmlab": ("mmengine",),
    "trainer": ("state dict",),
    "lightning": ("lightning",),
    "ultralytics": (),
}


class Pick(NamedTuple):
    """A pick names the chosen checkpoint and kind of weights, with notes on the choice for the user."""

    path: Path
    weights: WeightsKind
    step: int | None
    score: float | None = None
    notes: tuple[str, ...] = ()
    is_best: bool = True  # by its score or its file name; False if it is merely the last checkpoint


class Chooser:
    """A chooser matches a run's checkpoints with the scores in its log.

    `steps` maps each usable checkpoint to its epoch or iteration, or to None if that is unknown.
    """

    def __init__(self, run: Run, paths: list[Path], metric: str | None = None, *, single_file: bool = False) -> None:
        """Find the step of each of `paths`, and the scores in `metric`.

        `single_file` means that the user gave one file rather than a folder. Nobody then expects the run's best
        weights, and the log beside the file may belong to another run.
        """
        self.log, self._folder, self._single_file = run.log, run.folder, single_file
        # Each file is opened at most once. Its tensors are dropped, since a run can have hundreds of large checkpoints.
        self._metadata = cache(lambda path: checkpoint.read(path).without_tensors())
        if (
            single_file
            and self.log
            and self._metadata(paths[0]).layout.name not in _LAYOUTS[self.log.dialect.split("-")[0]]
        ):
            self.log = None
        self.unit = self.log.unit if self.log else "epoch"
        verdict = trainer_state.verdict(run.logs, self.log) if self.log and self.log.dialect == "trainer" else None
        stated = run.settings.get("eval_metric")
        monitor = monitored.Monitor(str(stated)) if stated else self._monitor(paths)
        recorded = verdict.metric if verdict else monitor and monitor.metric
        self.metric = _choose_metric(self.log, metric or None, recorded)
        self._sign = monitor.sign(self.metric) if monitor else 1
        if verdict and verdict.metric == self.metric:
            self._sign = verdict.sign
        self._recorded_best = verdict.step if verdict and not metric else None
        self.steps = dict(self._readable_steps(paths))
        if self.log and history.may_hide_ema(self.log):
            largest = self._metadata(max(self.steps, key=lambda path: path.stat().st_size))
            if "ema" in largest.weights:
                self.log = history.credit_ema(self.log, run.settings | largest.settings)
        series = self.log.series if self.log else {"raw": {}, "ema": {}}
        self._scores = {kind: dict(metrics.get(str(self.metric), ())) for kind, metrics in series.items()}

    def _monitor(self, paths: list[Path]) -> monitored.Monitor | None:
        """Return the metric by which the run chose its best weights, for the scripts that save it with them."""
        if self.log and self.log.dialect.startswith(("timm", "lightning", "openmmlab")):
            for path in reversed(paths):
                with suppress(InputError):  # `_readable_steps` reports a file that is damaged.
                    return monitored.of(self._metadata(path))
        return None

    def last(self) -> tuple[Path, int | None]:
        """Return the latest checkpoint and its step. In a tie, prefer a file named "last", then the largest."""
        steps = self.steps
        if len(steps) > 1 and not any(step is not None for step in steps.values()):
            raise InputError(
                f"{self._folder} has {len(steps)} checkpoints, and none says which step it is from.",
                "Give the one that you mean.",
            )
        path = max(steps, key=lambda p: (-1 if steps[p] is None else steps[p], "last" in p.name, p.stat().st_size))
        return path, steps[path]

    def best(self, kind: WeightsKind) -> Pick | None:
        """Return the checkpoint in which these weights scored best, or None if none has a score.

        Of several steps that tie, the earliest wins.
        """
        scores = self._scores[kind]
        if kind == "raw" and self._recorded_best is not None and self._recorded_best not in scores:
            for path in (path for path, step in self.steps.items() if step == self._recorded_best):
                return Pick(path, kind, self._recorded_best, notes=("The Trainer recorded this step as its best.",))
        for path, step in self._ranked(scores):
            if kind in self.kinds(path):
                return Pick(
                    path, kind, step, scores[step], () if self._single_file else tuple(self._caveats(kind, step))
                )
        return None

    def _caveats(self, kind: WeightsKind, step: int) -> Iterator[str]:
        """Yield a note if a better step has no checkpoint, and one if later checkpoints tie with `step`."""
        scores, metric = self._scores[kind], str(self.metric)
        top = max(scores, key=lambda n: self._rank(scores[n]))
        if scores[step] != scores[top] and step != self._recorded_best:
            yield (
                f"The best {self.unit} of the {kind} weights, {top} with {metric} {scores[top]:.6g}, has no "
                f"checkpoint. The best saved one is {step}, with {scores[step]:.6g}."
            )
        if self.log and (last := max(n for _, n in self._ranked(scores) if scores[n] == scores[step])) > step:
            losses = [name for name in self.log.series[kind] if "loss" in name and name != metric]
            hint = f" --metric {losses[0]} goes by the validation loss." if losses else ""
            yield f"Later {kind} weights, up to {self.unit} {last}, tie with those of {step} in {metric}.{hint}"

    def pick(self, asked: str | None) -> Pick:
        """Return the weights to release. `asked` is "raw", "ema", "best" or None.

        None means the best weights where those are known, and otherwise the last raw ones.
        """
        kinds = [kind for kind in _KINDS if asked in (kind, "best", None)]
        if scored := list(filter(None, map(self.best, kinds))):
            return max(scored, key=lambda pick: self._rank(pick.score or 0))
        if len(kinds) == 1:  # timm and mmengine score only the EMA, so the other kind's scores may have to decide
            for path, step in self._ranked(self._scores["ema" if asked == "raw" else "raw"]):
                if asked in self.kinds(path):
                    note = f"The {asked} weights have no score. This is the best saved {self.unit} of the others."
                    return Pick(path, kinds[0], step, notes=(note,))
        if named := self._named_best(asked):
            return named
        path, last = self.last()
        available = self.kinds(path)
        if asked == "best" and (len(self.steps) > 1 or len(available) > 1):
            raise InputError(
                f"No log gives a score to a checkpoint of {self._folder}, so the best weights are unknown.",
                "Give --weights raw or ema, or put the log beside the checkpoints.",
            )
        kind = kinds[0] if len(kinds) == 1 else available[0]
        self._metadata(path).tensors(kind)  # raises if the checkpoint lacks these weights
        notes = ("No checkpoint has a score, so this is the last.",) if len(self.steps) > 1 else ()
        return Pick(path, kind, last, notes=notes, is_best=False)

    def _named_best(self, asked: str | None) -> Pick | None:
        """Return the one checkpoint that has "best" in its name, for runs in which no log decides."""
        named = [path for path in self.steps if "best" in path.name.lower()]
        named = [path for path in named if ("ema" in path.name) == (asked == "ema")] or named
        if len(named) != 1 or (asked is None and len(self.steps) == 1):
            return None
        saved = self._metadata(named[0])
        # These three validate the EMA where there is one, so it is the EMA that earned the name.
        ema_is_best = "ema" in saved.weights and saved.layout.name in ("timm", "mmengine", "lightning")
        default: WeightsKind = "ema" if ema_is_best else next(iter(saved.weights))
        kind = next((kind for kind in _KINDS if kind == asked), default)
        saved.tensors(kind)  # raises if the checkpoint lacks these weights
        note = "No log gives it a score. It is the best by its name."
        return Pick(named[0], kind, self.steps[named[0]], notes=(note,))

    def kinds(self, path: Path) -> tuple[WeightsKind, ...]:
        """Return the kinds of weights that a checkpoint holds, raw first."""
        return tuple(self._metadata(path).weights)

    def _ranked(self, scores: dict[int, float]) -> list[tuple[Path, int]]:
        """Return the checkpoints that have a score, each with its step: best first, and earliest first in a tie."""
        saved = [(path, step) for path, step in self.steps.items() if step is not None and step in scores]
        return sorted(saved, key=lambda pair: (pair[1] != self._recorded_best, -self._rank(scores[pair[1]]), pair[1]))

    def _rank(self, score: float) -> float:
        """Return a sort key for which higher is better."""
        return self._sign * history.rank(str(self.metric), score)

    def _step(self, path: Path) -> int | None:
        """Return a checkpoint's step, from its name if possible, which saves opening it."""
        if (named := run_folder.step_in_name(path, self.unit)) is not None:
            return named
        stated = self._metadata(path).step(self.unit)
        if isinstance(stated, str):  # ConvNeXt stores "best" or "best-ema" as the epoch whenever top-1 rises
            top = self.log.best["ema" if "ema" in stated else "raw"].get("top1") if self.log else None
            return top.steps[0] if top and stated.startswith("best") else None
        return stated

    def _readable_steps(self, paths: list[Path]) -> Iterator[tuple[Path, int | None]]:
        """Yield each checkpoint with its step. Warn of those that turn out unreadable, and raise if all do."""
        errors = []
        for path in paths:
            try:
                yield path, self._step(path)
            except MachineError:
                raise
            except InputError as error:  # half written, or not a checkpoint at all
                errors.append(error)
        if errors and len(errors) == len(paths):
            raise errors[0]
        for skipped in errors:
            progress.log.warning("Left out: %s", skipped.cause)


def _choose_metric(log: Log | None, asked: str | None, recorded: object) -> str | None:
    """Return the metric to rank by: the one asked for, else the one on record, else the log's leading one."""
    names = list(dict.fromkeys(name for metrics in log.series.values() for name in metrics)) if log else []
    written = [asked] if asked else [str(recorded), f"eval_{recorded}"]
    if chosen := next((name for name in (*written, *map(history.standard_name, written)) if name in names), None):
        return chosen
    if asked:
        raise InputError(f"The log has no metric {asked}.", f"It has: {', '.join(names[:12]) or 'none'}.")
    return history.leading_metric(log) if log else None

"""Copy the files worth keeping out of a training run, without changing the run."""

import shutil
import tempfile
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pipeline.commands.records import Collected, CollectedFile
from pipeline.core.errors import CheckError, InputError
from pipeline.core.files import sha256_of
from pipeline.sources import kinds
from pipeline.training.records import WeightsKind
from pipeline.training.run_folder import SETTINGS, Run, is_transformers

if TYPE_CHECKING:
    from pipeline.training.choice import Chooser, Pick


class _PlannedFile(NamedTuple):
    """This describes one file to write, and what it is made from."""

    source: Path
    entry: CollectedFile
    keep: tuple[WeightsKind, ...] = ()  # the weights to strip a checkpoint down to; empty for a plain copy
    state: dict[str, Any] | None = None  # a converted state dict to write instead of a copy


class _Selection(NamedTuple):
    """This names a checkpoint to keep, its role (such as `best_ema` or `last`) and which weights to keep."""

    role: str
    path: Path
    step: int | None
    keep: tuple[WeightsKind, ...]
    score: float | None


def run(
    source: Path,
    out: Path,
    *,
    weights: WeightsKind | None = None,
    metric: str | None = None,
    whole: bool = False,
    logs_only: bool = False,
    update: bool = False,
    dry_run: bool = False,
) -> Collected:
    """Copy a run's config, log, and best and last weights into `out`, and return what was written.

    `source` is a run's folder, one checkpoint, or a Keras file. All files are staged first, so nothing is written if
    one of them would replace a different file and `update` is not set.
    """
    if not source.exists():
        raise InputError(f"{source} does not exist.", "Give a run's folder, or a checkpoint.")
    training_run = Run.around(source)
    if source.is_dir() and out.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{out} is within the run, which is never changed.", "Choose another --out.")
    planned: list[_PlannedFile] = []
    notes: list[str] = []
    if source.is_dir():
        for role, paths in (("config", training_run.configs), ("log", training_run.logs)):
            planned += [_plan(source, path, path.relative_to(source), role) for path in paths]
        if logs_only and not training_run.logs:
            raise InputError(f"{source} holds no log.", "Check the path.")
        if not logs_only and not training_run.checkpoints:
            raise InputError(f"{source} holds no checkpoint.", "Use --logs-only to copy just the config and the log.")
    if converted := kinds.of(source).state_dict(source):
        state, notes = converted
        name = Path(source.stem.removesuffix(".weights") + ".pth")
        planned.append(_plan(source.parent, source, name, "weights", weights=("raw",))._replace(state=state))
    elif not logs_only:
        if source.is_file() and not is_transformers(source) and out.resolve() != training_run.folder.resolve():
            settings = training_run.files(SETTINGS)
            planned += [_plan(training_run.folder, path, Path(path.name), "config") for path in settings]
        planned += _checkpoint_files(training_run, source, weights, metric, whole, notes)

    if not dry_run:
        out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=None if dry_run else out.parent, prefix=f".{out.name}.") as staging:
        entries = [_stage(item, Path(staging), out, dry_run) for item in planned]
        if (differing := [entry.name for entry in entries if entry.action == "replaced"]) and not update:
            raise InputError(
                f"{out} already has a different {', '.join(differing)}. Nothing was written.",
                "Give --update to replace it, or choose another --out.",
            )
        for entry in entries:
            if entry.action != "unchanged" and not dry_run:
                (out / entry.name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(Path(staging, entry.name), out / entry.name)
    return Collected(ok=True, source=str(source), out=out, dry_run=dry_run, files=entries, notes=notes)


def _plan(root: Path, source: Path, name: Path, role: str, **fields: Any) -> _PlannedFile:
    """Return the plan to copy `source`, a file below `root`, to `name`. `fields` go into its record."""
    entry = CollectedFile(name=name.as_posix(), source=source.relative_to(root).as_posix(), role=role, **fields)
    return _PlannedFile(source, entry)


def _checkpoint_files(
    run: Run, source: Path, weights: WeightsKind | None, metric: str | None, whole: bool, notes: list[str]
) -> Iterator[_PlannedFile]:
    """Yield the files of the best and the last checkpoints, and append to `notes` how they were chosen."""
    from pipeline.training import checkpoint
    from pipeline.training.choice import Chooser

    chooser = Chooser(run, run.checkpoints if source.is_dir() else [source], metric, single_file=not source.is_dir())
    released = chooser.pick(weights)
    kept = _best_checkpoints(chooser, weights, released, notes) if source.is_dir() else []
    # If no checkpoint has a step, none is known to be the last, and the best ones are enough.
    if not kept or any(step is not None for step in chooser.steps.values()):
        last, step = chooser.last()
        if weights:
            checkpoint.read(last).tensors(weights)  # This raises if the checkpoint lacks these weights.
        role: str = "last" if source.is_dir() else weights or "weights"
        kept.append(_Selection(role, last, step, (weights,) if weights else chooser.kinds(last), None))
    if [entry.role for entry in kept] == ["last"]:
        notes.append("No checkpoint has a score in the log, so only the last is kept.")

    for role, path, step, keep, score in kept:
        if source.is_dir():
            stem = f"{role}_{chooser.unit}_{step}" if step is not None else role
        else:
            stem = f"{path.name.partition('.')[0]}_{role}"
        scored_by = chooser.metric if score is not None else None
        fields = {"step": step, "weights": keep, "metric": scored_by, "score": score}
        if is_transformers(path):
            files = sorted(path.parent.iterdir()) if whole else [path, *path.parent.glob("*config.json")]
            for file in filter(Path.is_file, files):
                yield _plan(run.folder, file, Path(stem, file.name), role, **fields)
        elif whole or path.suffix == ".safetensors":
            yield _plan(run.folder, path, Path(stem + _suffix(path)), role, **fields)
        else:
            yield _plan(run.folder, path, Path(f"{stem}.pth"), role, **fields)._replace(keep=keep)


def _best_checkpoints(
    chooser: Chooser, weights: WeightsKind | None, released: Pick, notes: list[str]
) -> list[_Selection]:
    """Return the best checkpoint for each kind of weights, and append the notes on them to `notes`.

    They include the weights that the `run` command releases, which may have no score.
    """
    picks = list(filter(None, map(chooser.best, (weights,) if weights else ("raw", "ema"))))
    if released.score is None and released.is_best:
        picks.append(released)
    notes += [note for pick in picks for note in pick.notes]
    return [_Selection(f"best_{pick.weights}", pick.path, pick.step, (pick.weights,), pick.score) for pick in picks]


def _suffix(path: Path) -> str:
    return ".pth.tar" if path.name.endswith(".pth.tar") else path.suffix


def _stage(item: _PlannedFile, staging: Path, out: Path, dry_run: bool) -> CollectedFile:
    """Write the file into `staging`, and return its record, whose `action` says what moving it to `out` does."""
    path, target = staging / item.entry.name, out / item.entry.name
    if target.exists() and target.samefile(item.source):
        raise InputError(f"{target} is the run's own file, which is never changed.", "Choose another --out.")
    if dry_run and not target.exists():
        return item.entry
    path.parent.mkdir(parents=True, exist_ok=True)
    if item.state:
        from pipeline.formats.tensors import save_checkpoint

        save_checkpoint(path, item.state)
    elif item.keep:
        _strip(item.source, item.keep, path)
    else:
        shutil.copyfile(item.source, path)
        if item.entry.weights and sha256_of(path) != sha256_of(item.source):
            raise CheckError(f"{item.source} changed while it was copied.", "Wait until training has saved it.")
    if not target.exists():
        return item.entry
    action = "unchanged" if sha256_of(target) == sha256_of(path) else "replaced"
    return item.entry.model_copy(update={"action": action})


def _strip(source: Path, keep: Sequence[WeightsKind], path: Path) -> None:
    """Write a checkpoint with only the `keep` weights and the model's settings, and check that it reads back equal."""
    from pipeline.formats.tensors import same_bits, save_checkpoint
    from pipeline.training import checkpoint

    saved = checkpoint.read(source)
    # The tensors are cloned, since saving a view would save its whole buffer.
    states = {kind: OrderedDict((key, t.clone()) for key, t in saved.tensors(kind).items()) for kind in keep}
    # These entries are often the only record of the architecture, the preprocessing and the classes.
    content = {key: value for key in checkpoint.RECORDS if (value := saved.field(key))}
    if saved.layout.name == "mmengine":
        content.setdefault("meta", {})
    if len(keep) == 1:  # Use the key from which the training framework loads weights.
        setattr(states[keep[0]], checkpoint.MARK, keep[0])
        content["model" if saved.layout.raw == "model" else "state_dict"] = states[keep[0]]
    else:
        content |= {saved.layout.raw: states["raw"], saved.layout.ema: states["ema"]}
    save_checkpoint(path, content)

    reloaded = checkpoint.read(path).weights
    if reloaded.keys() != states.keys() or not all(
        reloaded[kind].keys() == state.keys()
        and all(same_bits(reloaded[kind][key], t) for key, t in saved.tensors(kind).items())
        for kind, state in states.items()
    ):
        raise CheckError(f"The stripped copy of {source.name} does not read back equal.", "Check the disk.")

"""Copies what is worth keeping out of a run, which stays as it is."""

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


class _Item(NamedTuple):
    source: Path
    entry: CollectedFile
    keep: tuple[WeightsKind, ...] = ()  # the weights that it is stripped to; none for a plain copy
    state: dict[str, Any] | None = None  # what is written in its place


class _Wanted(NamedTuple):
    role: str
    path: Path
    step: int | None
    keep: tuple[WeightsKind, ...]
    score: float | None


def run(
    given: Path,
    out: Path,
    *,
    weights: WeightsKind | None = None,
    metric: str | None = None,
    whole: bool = False,
    logs_only: bool = False,
    update: bool = False,
    dry_run: bool = False,
) -> Collected:
    """`given` is a run's folder, one checkpoint, or a Keras file."""
    if not given.exists():
        raise InputError(f"{given} does not exist.", "Give a run's folder, or a checkpoint.")
    source = Run.around(given)
    if given.is_dir() and out.resolve().is_relative_to(given.resolve()):
        raise InputError(f"{out} is within the run, which is never changed.", "Choose another --out.")
    items: list[_Item] = []
    notes: list[str] = []
    if given.is_dir():
        for role, paths in (("config", source.configs), ("log", source.logs)):
            items += [_Item(path, _entry(given, path, path.relative_to(given), role)) for path in paths]
        if not (source.logs if logs_only else source.checkpoints):
            what, remedy = ("log", "Check the path.") if logs_only else ("checkpoint", "--logs-only copies the rest.")
            raise InputError(f"{given} holds no {what}.", remedy)
    if converted := kinds.of(given).state_dict(given):
        state, notes = converted
        name = Path(given.stem.removesuffix(".weights") + ".pth")
        items.append(_Item(given, _entry(given.parent, given, name, "weights", weights=("raw",)), state=state))
    elif not logs_only:
        if given.is_file() and not is_transformers(given) and out.resolve() != source.folder.resolve():
            settings = source.files(SETTINGS)
            items += [_Item(path, _entry(source.folder, path, Path(path.name), "config")) for path in settings]
        items += _checkpoints(source, given, weights, metric, whole, notes)

    if not dry_run:
        out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=None if dry_run else out.parent, prefix=f".{out.name}.") as staging:
        entries = [_prepare(item, Path(staging), out, dry_run) for item in items]
        if (differing := [entry.name for entry in entries if entry.action == "replaced"]) and not update:
            raise InputError(
                f"{out} already has another {', '.join(differing)}. Nothing was written.",
                "Give --update to replace it, or choose another --out.",
            )
        for entry in (entry for entry in entries if entry.action != "unchanged" and not dry_run):
            (out / entry.name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(Path(staging, entry.name), out / entry.name)
    return Collected(ok=True, source=str(given), out=out, dry_run=dry_run, files=entries, notes=notes)


def _entry(root: Path, source: Path, name: Path, role: str, **more: Any) -> CollectedFile:
    return CollectedFile(name=name.as_posix(), source=source.relative_to(root).as_posix(), role=role, **more)


def _checkpoints(
    source: Run, given: Path, weights: WeightsKind | None, metric: str | None, whole: bool, notes: list[str]
) -> Iterator[_Item]:
    from pipeline.training import checkpoint
    from pipeline.training.choice import Chooser

    chooser = Chooser(source, source.checkpoints if given.is_dir() else [given], metric, single_file=not given.is_dir())
    released = chooser.pick(weights)
    wanted = _best(chooser, weights, released, notes) if given.is_dir() else []
    if not wanted or any(step is not None for step in chooser.steps.values()):  # or no file is known to be the last
        last, step = chooser.last()
        if weights:
            checkpoint.read(last).tensors(weights)  # which says so if they are absent
        role: str = "last" if given.is_dir() else weights or "weights"
        wanted.append(_Wanted(role, last, step, (weights,) if weights else chooser.kinds(last), None))
    if [one.role for one in wanted] == ["last"]:
        notes.append("No checkpoint has a score in the log, so only the last is kept.")

    for role, path, step, keep, score in wanted:
        stem = f"{role}_{chooser.unit}_{step}" if step is not None else role
        stem = stem if given.is_dir() else f"{path.name.partition('.')[0]}_{role}"
        about = {"step": step, "weights": keep, "metric": chooser.metric if score is not None else None, "score": score}
        if is_transformers(path):
            files = sorted(path.parent.iterdir()) if whole else [path, *path.parent.glob("*config.json")]
            for file in filter(Path.is_file, files):
                yield _Item(file, _entry(source.folder, file, Path(stem, file.name), role, **about))
        elif whole or path.suffix == ".safetensors":
            yield _Item(path, _entry(source.folder, path, Path(stem + _suffix(path)), role, **about))
        else:
            yield _Item(path, _entry(source.folder, path, Path(f"{stem}.pth"), role, **about), keep)


def _best(chooser: Chooser, weights: WeightsKind | None, released: Pick, notes: list[str]) -> list[_Wanted]:
    """Return the best weights of each kind. They include those that `run` releases, which may have no score."""
    picks = list(filter(None, map(chooser.best, (weights,) if weights else ("raw", "ema"))))
    if released.score is None and released.is_best:
        picks.append(released)
    notes += [note for pick in picks for note in pick.notes]
    return [_Wanted(f"best_{pick.weights}", pick.path, pick.step, (pick.weights,), pick.score) for pick in picks]


def _suffix(path: Path) -> str:
    return ".pth.tar" if path.name.endswith(".pth.tar") else path.suffix


def _prepare(item: _Item, staging: Path, out: Path, dry_run: bool) -> CollectedFile:
    """Writes the file into `staging`, and says what moving it to `out` does."""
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
    action = "written" if not target.exists() else "unchanged" if sha256_of(target) == sha256_of(path) else "replaced"
    return item.entry.model_copy(update={"action": action})


def _strip(source: Path, keep: Sequence[WeightsKind], path: Path) -> None:
    from pipeline.formats.tensors import same_bits, save_checkpoint
    from pipeline.training import checkpoint

    saved = checkpoint.read(source)
    # Cloned, since a view would take its whole buffer along.
    states = {kind: OrderedDict((key, t.clone()) for key, t in saved.tensors(kind).items()) for kind in keep}
    # They are often the only record of the architecture, the preprocessing and the classes.
    content = {key: value for key in checkpoint.RECORDS if (value := saved.field(key))}
    if saved.layout.name == "mmengine":
        content.setdefault("meta", {})
    if len(keep) == 1:  # under the key that the writer's own loader reads
        setattr(states[keep[0]], checkpoint.MARK, keep[0])
        content["model" if saved.layout.raw == "model" else "state_dict"] = states[keep[0]]
    else:
        content |= {saved.layout.raw: states["raw"], saved.layout.ema: states["ema"]}
    save_checkpoint(path, content)

    again = checkpoint.read(path).weights
    if again.keys() != states.keys() or not all(
        again[kind].keys() == state.keys()
        and all(same_bits(again[kind][key], t) for key, t in saved.tensors(kind).items())
        for kind, state in states.items()
    ):
        raise CheckError(f"The stripped copy of {source.name} does not read back equal.", "Check the disk.")

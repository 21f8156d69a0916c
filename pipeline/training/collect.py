"""Copies what is worth keeping out of a run, which stays as it is."""

import shutil
import tempfile
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.errors import CheckError, InputError
from pipeline.formats import suffixes
from pipeline.records import Kind, sha256_of
from pipeline.training.records import Collected, CollectedFile
from pipeline.training.run_folder import Run, is_transformers


class _Item(NamedTuple):
    source: Path
    entry: CollectedFile
    keep: tuple[Kind, ...] = ()  # the weights that it is stripped to; none for a plain copy
    state: dict[str, Any] | None = None  # what is written in its place


def run(
    given: Path,
    out: Path,
    *,
    weights: Kind | None = None,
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
    if given.is_file() and suffixes.is_keras(given.name):
        items.append(_from_keras(given, notes))
    elif not logs_only:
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
    source: Run, given: Path, weights: Kind | None, metric: str | None, whole: bool, notes: list[str]
) -> Iterator[_Item]:
    from pipeline.training import checkpoint
    from pipeline.training.choice import Chooser

    chooser = Chooser(source, source.checkpoints if given.is_dir() else [given], metric, alone=not given.is_dir())
    last, last_step = chooser.last()
    if weights:
        checkpoint.read(last).tensors(weights)  # which says so if they are absent
    kinds = (weights,) if weights else chooser.kinds(last)
    wanted: list[tuple[str, Path, int | None, tuple[Kind, ...], float | None]]
    wanted = [("last" if given.is_dir() else weights or "weights", last, last_step, kinds, None)]
    for kind in ((weights,) if weights else ("raw", "ema")) if given.is_dir() else ():
        if best := chooser.best(kind):
            wanted.insert(-1, (f"best_{kind}", best.path, best.step, (kind,), best.score))
            notes += best.notes
    if given.is_dir() and len(wanted) == 1:
        notes.append("No checkpoint has a score in the log, so only the last is kept.")

    for role, path, step, keep, score in wanted:
        stem = f"{role}_{chooser.unit}_{step}" if step is not None else role
        stem = stem if given.is_dir() else f"{path.name.partition('.')[0]}_{role}"
        about = {"step": step, "weights": keep, "metric": chooser.metric if score is not None else None, "score": score}
        if is_transformers(path) and (path.parent != source.folder or not given.is_dir()):
            files = sorted(path.parent.iterdir()) if whole else [path, *path.parent.glob("*config.json")]
            for file in filter(Path.is_file, files):
                yield _Item(file, _entry(source.folder, file, Path(stem, file.name), role, **about))
        elif whole or path.suffix == ".safetensors":
            yield _Item(path, _entry(source.folder, path, Path(stem + _suffix(path)), role, **about))
        else:
            yield _Item(path, _entry(source.folder, path, Path(f"{stem}.pth"), role, **about), keep)


def _from_keras(path: Path, notes: list[str]) -> _Item:
    from pipeline.training import keras_state

    state, said = keras_state.read(path)
    notes += said
    name = Path(path.stem.removesuffix(".weights") + ".pth")
    return _Item(path, _entry(path.parent, path, name, "weights", weights=("raw",)), state=state)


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
        _save(item.state, path)
    elif item.keep:
        _strip(item.source, item.keep, path)
    else:
        shutil.copyfile(item.source, path)
        if item.entry.weights and sha256_of(path) != sha256_of(item.source):
            raise CheckError(f"{item.source} changed while it was copied.", "Wait until training has saved it.")
    action = "written" if not target.exists() else "unchanged" if sha256_of(target) == sha256_of(path) else "replaced"
    return item.entry.model_copy(update={"action": action})


def _save(content: dict[str, Any], path: Path) -> None:
    import torch

    with path.open("wb") as stream:  # by its name, torch would write that into the file
        torch.save(content, stream)


def _strip(source: Path, keep: Sequence[Kind], path: Path) -> None:
    from pipeline.families.rules import same_bits
    from pipeline.training import checkpoint

    saved = checkpoint.read(source)
    # Cloned, since a view would take its whole buffer along.
    states = {kind: OrderedDict((key, t.clone()) for key, t in saved.tensors(kind).items()) for kind in keep}
    content: dict[str, Any] = {"meta": saved.field("meta") or {}} if saved.layout.name == "mmengine" else {}
    if len(keep) == 1:  # under the key that the writer's own loader reads
        setattr(states[keep[0]], checkpoint.MARK, keep[0])
        content["model" if saved.layout.raw == "model" else "state_dict"] = states[keep[0]]
    else:
        content |= {saved.layout.raw: states["raw"], saved.layout.ema: states["ema"]}
    _save(content, path)

    again = checkpoint.read(path).weights
    if again.keys() != states.keys() or not all(
        again[kind].keys() == state.keys()
        and all(same_bits(again[kind][key], t) for key, t in saved.tensors(kind).items())
        for kind, state in states.items()
    ):
        raise CheckError(f"The stripped copy of {source.name} does not read back equal.", "Check the disk.")

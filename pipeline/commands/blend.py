"""From what a user typed to a blend on disk, with the record of its parents beside it."""

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from pipeline.commands.records import Blended
from pipeline.core import housekeeping
from pipeline.core.cache import Cache
from pipeline.core.errors import InputError
from pipeline.core.filenames import CARD, LABELS, WEIGHTS
from pipeline.core.files import File, sha256_of
from pipeline.formats import suffixes
from pipeline.hub.records import License
from pipeline.models.records import ModelFiles
from pipeline.sources import lineage
from pipeline.sources.blending import mixing
from pipeline.sources.records import Blend, Origin, Parent
from pipeline.training import run_folder

_OUTS = {"ncnn model": (".param",), "checkpoint": (".pth", ".pt", ".safetensors")}


class _Input(NamedTuple):
    kind: str
    path: Path  # the `.param`, the checkpoint or the folder
    origin: Origin
    files: ModelFiles | None = None  # of a release


def run(a: str, b: str, alpha: float, out: Path) -> Blended:
    if not 0 <= alpha <= 1:
        raise InputError(f"--alpha cannot be {alpha}.", "Give A's share, from 0 to 1.")
    with housekeeping.in_use():
        left, right = (_identify(typed) for typed in (a, b))
        if left.kind != right.kind:
            mixing.refuse(f"A is of the kind {left.kind!r}, and B of the kind {right.kind!r}")
        _require_free(out, left, right)
        if left.origin.id == right.origin.id:  # such as two runs' last.pth
            left, right = _with_its_folder(left), _with_its_folder(right)
        if left.kind == "release":
            left, right = _downloaded(left), _downloaded(right)
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".blend-") as staging, ThreadPoolExecutor(1) as pool:
            made = Path(staging, out.name)
            hashing = pool.submit(lambda: (_parent(left), _parent(right)))
            notes = _write(left, right, alpha, made)
            parents = hashing.result()
            weights = _weights(left.kind, made)
            license = _licence(_stated(left), _stated(right))
            blend = Blend(alpha=alpha, parents=parents, license=license, sha256=sha256_of(weights))
            lineage.path_of(weights).write_text(blend.model_dump_json(indent=2), encoding="utf-8")
            names = sorted(path.relative_to(staging) for path in Path(staging).rglob("*") if path.is_file())
            for name in names:
                (out.parent / name).parent.mkdir(exist_ok=True)
                shutil.move(Path(staging, name), out.parent / name)
    files = [out.parent / name for name in names]
    return Blended(ok=True, out=out, alpha=alpha, parents=parents, files=files, notes=notes)


def _identify(typed: str) -> _Input:
    path = Path(typed).expanduser()
    if path.exists() and not (suffixes.is_param(typed) or run_folder.is_checkpoint(typed)):
        from pipeline.sources import origin

        origin.tag_beside_a_path(typed, Cache())  # which raises if the name has two meanings
    if param := suffixes.param_of(path):
        released = suffixes.released_with(param, CARD)
        name, beside = (param.resolve().parent.name, {CARD: File.at(released)}) if released else (param.name, {})
        return _Input("ncnn model", param, Origin(id=name, beside=beside))
    if suffixes.is_keras(typed) or run_folder.is_run(path):
        raise InputError(f"{typed} is no single model for PyTorch or ncnn.", "`collect` writes it as checkpoints.")
    if path.is_file() or run_folder.is_checkpoint(typed):
        return _Input("checkpoint", path, Origin(id=path.name))
    from pipeline.sources import origin

    return _Input("release", path, origin.pin(origin.identify(typed, Cache()), None))


def _with_its_folder(one: _Input) -> _Input:
    name = "/".join(one.path.resolve().parts[-2:]) if one.path.exists() and not one.origin.is_tag else one.origin.id
    return one._replace(origin=one.origin.model_copy(update={"id": name}))


def _weights(kind: str, path: Path) -> Path:
    return suffixes.bin_of(path) if kind == "ncnn model" else path / WEIGHTS if kind == "release" else path


def _require_free(out: Path, *inputs: _Input) -> None:
    """Only an earlier blend is replaced."""
    kind = inputs[0].kind
    if (endings := _OUTS.get(kind)) and out.suffix.lower() not in endings:
        raise InputError(
            f"A blend of {kind}s cannot be written to {out.name}.", f"Give --out a {' or '.join(endings)}."
        )
    for one in inputs:
        if one.kind != "release" and not one.path.is_file():
            raise InputError(f"{one.path} does not exist.", "Check the path.")
        if _weights(kind, out).resolve() == _weights(kind, one.path).resolve():
            raise InputError(f"{out} would replace its own input.", "Choose another --out.")
    vacant = not any(out.iterdir()) if kind == "release" and out.is_dir() else not os.path.lexists(out)
    if not (vacant and not os.path.lexists(_weights(kind, out))) and not lineage.of(_weights(kind, out)):
        taken = _weights(kind, out) if vacant else out
        raise InputError(f"{taken} exists, and is no earlier blend.", "Move it away, or choose another --out.")


def _write(a: _Input, b: _Input, alpha: float, out: Path) -> list[str]:
    """Returns notes."""
    if a.files and b.files:
        from pipeline.sources.blending import models

        out.mkdir()
        models.blend(a.files, b.files, alpha, out)
    elif a.kind == "checkpoint":
        from pipeline.sources.blending import checkpoints

        return checkpoints.blend(a.path, b.path, alpha, out)
    else:
        from pipeline.formats.ncnn import model
        from pipeline.sources.blending import ncnn

        names = [suffixes.released_with(one.path, LABELS) for one in (a, b)]
        if all(names):
            ours, theirs = (dict(enumerate(path.read_text("utf-8").splitlines())) for path in filter(None, names))
            mixing.require_equal(ours, theirs, "the class {}")
        ncnn.blend(model.read(a.path), model.read(b.path), alpha).write(out)
        return [f"A .param names no classes. To release it, give --labels {path}." for path in filter(None, names)][:1]
    return []


def _downloaded(one: _Input) -> _Input:
    from pipeline.sources import origin

    return one._replace(files=origin.cached_files(one.origin, Cache()))


def _parent(one: _Input) -> Parent:
    sha256 = [*one.files.files.values()][-1].sha256 if one.files else sha256_of(_weights(one.kind, one.path))
    return Parent(name=one.origin.id, repo=one.origin.repo, revision=one.origin.revision, sha256=sha256)


def _stated(one: _Input) -> License:
    if blend := lineage.of(_weights(one.kind, one.path)):
        return blend.license
    if one.kind != "release" and not one.origin.beside:  # a bare file, for which the Hub's client need not be imported
        return License(id=None)
    from huggingface_hub import constants

    from pipeline.sources import licence

    return licence.of(one.origin, offline=constants.is_offline_mode())


def _licence(a: License, b: License) -> License:
    """The parents' where they have the same one, and else none. The terms of either stay."""
    shared = a if (a.id, a.name) == (b.id, b.name) else License(id=None)
    return shared.model_copy(update={"gated": a.gated or b.gated, "terms": b.terms | a.terms})

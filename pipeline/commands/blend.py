"""`blend`: writes a weighted mean of two models, with the record of its parents beside it."""

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pipeline.commands.records import Blended
from pipeline.core import housekeeping
from pipeline.core.cache import Cache
from pipeline.core.errors import InputError
from pipeline.core.files import sha256_of
from pipeline.hub.records import License
from pipeline.sources import kinds, lineage
from pipeline.sources.blending import mixing
from pipeline.sources.kinds.base import BlendInput
from pipeline.sources.records import Blend, Parent


def run(a: str, b: str, alpha: float, out: Path) -> Blended:
    """Write `alpha * a + (1 - alpha) * b` to `out`, whole or not at all."""
    if not 0 <= alpha <= 1:
        raise InputError(f"--alpha cannot be {alpha}.", "Give A's share, from 0 to 1.")
    with housekeeping.in_use():
        left, right = _identify(a), _identify(b)
        if (kind := left.kind) is not right.kind:
            mixing.refuse(f"A is of the kind {kind.title!r}, and B of the kind {right.kind.title!r}")
        _require_free(out, left, right)
        if left.origin.id == right.origin.id:  # Two runs each have a last.pth, for example.
            left, right = _with_its_folder(left), _with_its_folder(right)
        left, right = _downloaded(left), _downloaded(right)
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".blend-") as staging, ThreadPoolExecutor(1) as pool:
            made = Path(staging, out.name)
            hashing = pool.submit(lambda: (_parent(left), _parent(right)))
            notes = kind.blend(left, right, alpha, made)
            parents, weights = hashing.result(), kind.weights_file(made)
            license = _common_licence(_stated_licence(left), _stated_licence(right))
            blend = Blend(alpha=alpha, parents=parents, license=license, sha256=sha256_of(weights))
            lineage.path_of(weights).write_text(blend.model_dump_json(indent=2), encoding="utf-8")
            names = sorted(path.relative_to(staging) for path in Path(staging).rglob("*") if path.is_file())
            for name in names:
                (out.parent / name).parent.mkdir(exist_ok=True)
                shutil.move(Path(staging, name), out.parent / name)
    files = [out.parent / name for name in names]
    return Blended(ok=True, out=out, alpha=alpha, parents=parents, files=files, notes=notes)


def _identify(typed: str) -> BlendInput:
    path = Path(typed).expanduser()
    if path.exists() and not typed.lower().endswith(kinds.suffixes()):
        from pipeline.sources import addresses

        addresses.tag_beside_a_path(typed, Cache())  # It raises if the name has two meanings.
    if (kind := kinds.of(path)).blend_suffixes is None:
        raise InputError(f"{typed} is no single model for PyTorch or ncnn.", "`collect` writes it as checkpoints.")
    return kind.blend_input(typed)


def _with_its_folder(one: BlendInput) -> BlendInput:
    name = "/".join(one.path.resolve().parts[-2:]) if one.path.exists() and not one.origin.is_tag else one.origin.id
    return one._replace(origin=one.origin.model_copy(update={"id": name}))


def _require_free(out: Path, *inputs: BlendInput) -> None:
    """Refuse an `out` of another format, or one that holds anything but an earlier blend."""
    kind, is_folder = inputs[0].kind, inputs[0].is_model_folder
    if (endings := kind.blend_suffixes) and out.suffix.lower() not in endings:
        raise InputError(
            f"A blend of {kind.title}s cannot be written to {out.name}.", f"Give --out a {' or '.join(endings)}."
        )
    weights = kind.weights_file(out)
    for one in inputs:
        if not (is_folder or one.path.is_file()):
            raise InputError(f"{one.path} does not exist.", "Check the path.")
        if weights.resolve() == kind.weights_file(one.path).resolve():
            raise InputError(f"{out} would replace its own input.", "Choose another --out.")
    vacant = not any(out.iterdir()) if is_folder and out.is_dir() else not os.path.lexists(out)
    if (not vacant or os.path.lexists(weights)) and not lineage.of(weights):
        taken = weights if vacant else out
        raise InputError(f"{taken} exists, and is no earlier blend.", "Move it away, or choose another --out.")


def _downloaded(one: BlendInput) -> BlendInput:
    if not one.is_model_folder:
        return one
    from pipeline.sources import fetching

    return one._replace(files=fetching.cached_files(one.origin, Cache()))


def _parent(one: BlendInput) -> Parent:
    sha256 = [*one.files.files.values()][-1].sha256 if one.files else sha256_of(one.kind.weights_file(one.path))
    return Parent(name=one.origin.id, repo=one.origin.repo, revision=one.origin.revision, sha256=sha256)


def _stated_licence(one: BlendInput) -> License:
    if blend := lineage.of(one.kind.weights_file(one.path)):
        return blend.license
    if not (
        one.is_model_folder or one.origin.beside
    ):  # A bare file states none, and spares importing the Hub's client.
        return License(id=None)
    from huggingface_hub import constants

    from pipeline.sources import licence

    return licence.of(one.origin, offline=constants.is_offline_mode())


def _common_licence(a: License, b: License) -> License:
    """Return the parents' licence if they have the same one, and otherwise none. The terms of both stay."""
    shared = a if (a.id, a.name) == (b.id, b.name) else License(id=None)
    return shared.model_copy(update={"gated": a.gated or b.gated, "terms": b.terms | a.terms})

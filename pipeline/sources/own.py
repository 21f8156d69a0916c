"""A user's own weights, and adapted ones, as a model folder in the cache. Imports torch only on a miss."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from pipeline.core import extras
from pipeline.core.cache import Cache
from pipeline.core.errors import InputError
from pipeline.core.filenames import CARD, LABELS, WEIGHTS
from pipeline.core.files import File
from pipeline.formats import suffixes
from pipeline.hub import download
from pipeline.recipe import Recipe, load
from pipeline.sources import label_file, lineage, names, origin
from pipeline.sources.records import Origin
from pipeline.training import run_folder
from pipeline.training.run_folder import Run

_HUB_FILE = re.compile(r"(?:hf://|hf-hub:)?([\w.-]+/[\w.-]+)/(.+)")
_SUFFIXES = re.compile(r"(?i)(\.(pth|pt|tar|ckpt|safetensors|bin|ncnn|param|weights\.h5|h5|hdf5|keras))+$")
_GENERIC = re.compile(
    r"(?i)([\W\d_]|checkpoint|ckpt|model|pytorch|weights|best|last|latest|final|epoch|iter|step|ema|raw)*"
)


def identify(typed: str, recipe: Recipe, cache: Cache) -> Origin:
    """Any SOURCE. Makes no request."""
    path, hub_file = Path(typed).expanduser().absolute(), _HUB_FILE.fullmatch(typed)
    if tag := origin.tag_beside_a_path(typed, cache, Path(recipe.out).expanduser()):
        found = tag
    elif download.is_url(typed):
        if suffixes.is_param(urlsplit(typed).path):
            raise InputError("An ncnn model has two files, and a URL names one.", "Download both, and give the .param.")
        found = Origin(id=release_name(typed), url=_public(typed), checkpoint=typed)
    elif typed and (param := suffixes.param_of(path)):
        if not param.is_file():
            raise InputError(f"{typed} does not exist.", "Give the path of a .param, with its .bin beside it.")
        found = Origin(id=release_name(str(param)), checkpoint=str(param), kind="ncnn")
    elif typed and (path.is_file() or run_folder.is_run(path)):
        found = Origin(id=release_name(typed), checkpoint=str(path))
    elif not (run_folder.is_checkpoint(typed) or suffixes.is_keras(typed)) or path.is_dir():
        found = origin.identify(typed, cache)
        if found.local:
            found = found.model_copy(update={"id": names.for_repo(found.id)})
    elif hub_file and download.may_be_repo(hub_file[1]) and not Path(hub_file[1]).is_dir():
        found = Origin(id=release_name(typed), repo=hub_file[1], checkpoint=hub_file[2])
    else:
        raise InputError(f"The checkpoint {typed} does not exist.", "Give a path, an https URL or hf://NS/NAME/FILE.")
    if suffixes.is_keras(found.url or found.checkpoint or ""):
        found = found.model_copy(update={"kind": "keras"})
    _refuse_idle_options(found, recipe)
    sizes = {"ch": recipe.configure.in_chans, "cls": recipe.configure.num_classes}
    return found.model_copy(update={"suffix": "".join(f"-{size}{unit}" for unit, size in sizes.items() if size)})


def identify_model(typed: str, cache: Cache) -> Origin:
    """Return the MODEL of `evaluate` or `verify`. A run's folder stands for the weights that `run` would release."""
    run = Run(Path(typed).expanduser())
    if typed and not origin.tag_beside_a_path(typed, cache) and run_folder.is_run(run.folder):
        is_damaged_model = not run.has_log() and [path.name for path in run.checkpoints] == [WEIGHTS]
        if not is_damaged_model:
            defaults = load([], {})
            return prepare(identify(typed, defaults, cache), defaults, cache)
    return origin.identify(typed, cache)


def _refuse_idle_options(found: Origin, recipe: Recipe) -> None:
    settings = recipe.configure
    for option, value in (("arch", settings.arch), ("weights", recipe.fetch.weights), ("metric", recipe.fetch.metric)):
        if value and not (found.checkpoint and found.kind == "pytorch"):
            raise InputError(f"--{option} is for a checkpoint or a run, and {found.id} is neither.", "Leave it out.")
    if found.kind != "ncnn":
        if settings.input_shapes:
            raise InputError(f"configure.input_shapes is for an ncnn model, and {found.id} is none.", "Leave it out.")
        return
    changing = {
        "--export": recipe.export.formats,
        "--format": settings.format != "auto",
        "--in-chans": settings.in_chans,
        "--num-classes": settings.num_classes,
    }
    for option in filter(changing.get, changing):
        raise InputError(f"{option} does not apply to {found.id}: an ncnn model is released as it is.", "Leave it out.")


def given_labels(found: Origin, recipe: Recipe) -> str | list[str] | None:
    """What `--labels` stands for with this source."""
    option, path = recipe.configure.labels, Path(found.checkpoint or "")
    needs_run = option and Path(option).expanduser().is_dir() and found.checkpoint and path.exists()
    return label_file.given(option, Run.around(path).settings if needs_run else None)


def release_name(typed: str) -> str:
    """Fit for a repo. A name such as `last.pth` gains that of its run."""
    path = Path(urlsplit(typed).path if download.is_url(typed) else typed).expanduser()
    name = path.resolve().name if path.is_dir() else _SUFFIXES.sub("", path.name)
    if name.lower() == "model" and path.is_file() and suffixes.param_of(path):
        name = path.resolve().parent.name
    if path.is_file() and _GENERIC.fullmatch(name) and Run(path.parent).has_log():
        name = f"{path.resolve().parent.name}-{name}"
    return names.for_repo(name)


def prepare(pinned: Origin, recipe: Recipe, cache: Cache) -> Origin:
    """With `local` set, unless the source is released as it is."""
    settings, ready = recipe.configure, pinned
    if pinned.local:
        ready = pinned.model_copy(update={"blend": lineage.of(pinned.local.folder / WEIGHTS)})
    # The labels and the format are decided later, and change no weight.
    shaping = settings.model_dump(exclude={"labels", "format"})
    if pinned.checkpoint:
        if pinned.kind != "pytorch":
            extras.require(pinned.id, "h5py" if pinned.kind == "keras" else "ncnn", extra=pinned.kind)
        ready = _imported(pinned, recipe, shaping, cache)

    def adapt(work: Path) -> Origin:
        from pipeline.sources import adapting

        return adapting.run(work, ready, origin.cached_files(ready, cache), settings)

    if ready.kind != "ncnn" and (settings.in_chans or settings.num_classes or settings.preprocessing()):
        return cache.step("adapt", [ready, shaping], Origin, adapt)
    return ready


def _imported(pinned: Origin, recipe: Recipe, shaping: object, cache: Cache) -> Origin:
    """Return the checkpoint, run, Keras file or ncnn model as a model folder in the cache."""
    path = _on_disk(pinned, cache)
    # A download's neighbours are other downloads.
    run = Run.around(path) if pinned.kind == "pytorch" and pinned.checkpoint == str(path) else None
    weights = suffixes.bin_of(path) if pinned.kind == "ncnn" else path
    named = pinned.model_copy(update={"checkpoint": None, "blend": lineage.of(weights)})
    beside = (suffixes.released_with(path, name) for name in (CARD, LABELS))
    read = {file.name: File.at(file) for file in {path, weights, *filter(None, beside)} if file.is_file()}
    around = run and run.stamp(with_checkpoints=path.is_dir())
    steps = [run_folder.step_in_name(path, unit) for unit in ("epoch", "iter")]  # which may be in its folder's name

    def build(work: Path) -> Origin:
        ready = _import(work, named, path, run, recipe)
        for name in (name for name, file in read.items() if not file.is_unchanged()):
            raise InputError(f"{name} changed while it was read.", "Wait until it is saved, and run the command again.")
        return ready

    return cache.step("checkpoint", [named, read, around, steps, recipe.fetch, shaping], Origin, build)


def _import(work: Path, named: Origin, path: Path, run: Run | None, recipe: Recipe) -> Origin:
    if named.kind == "ncnn":
        from pipeline.sources import ncnn_model

        return ncnn_model.copy(work, named, path)
    if named.kind == "keras":
        from pipeline.sources import keras_model

        return keras_model.run(work, named, path, recipe.configure)
    from pipeline.sources import importing

    return importing.run(work, named, path, run, recipe)


def _on_disk(pinned: Origin, cache: Cache) -> Path:
    where = str(pinned.checkpoint)
    if pinned.repo:
        return download.weights(pinned.repo, str(pinned.revision), where).path
    if pinned.url:  # which has no revision, so only downloading shows whether it changed
        return Cache(refresh=True).step("url", pinned.url, File, lambda work: download.url(where, work)).path
    return Path(where)


def _public(url: str) -> str:
    """A query or a login in it may be a secret."""
    parts = urlsplit(url)
    if parts.scheme != "https" and parts.hostname not in ("127.0.0.1", "localhost"):
        raise InputError("Over plain http, anyone on the way could change the weights.", "Give an https URL.")
    return download.shown(url)

"""The steps from what a user typed to a source that the stages take: `identify`, `prepare` and `describe`.

What needs torch is cached, and imports it only on a miss.
"""

from pathlib import Path
from urllib.parse import urlsplit

from pipeline.core import extras
from pipeline.core.cache import Cache
from pipeline.core.errors import InputError
from pipeline.core.filenames import WEIGHTS
from pipeline.core.files import File
from pipeline.core.progress import log
from pipeline.hub import download
from pipeline.recipe import Recipe, load
from pipeline.recipe.values import GivenLabels
from pipeline.sources import adapters, addresses, fetching, kinds, label_file, lineage, names, run_settings
from pipeline.sources.records import Origin
from pipeline.sources.source import Source
from pipeline.training import run_folder
from pipeline.training.run_folder import Run


def identify(typed: str, recipe: Recipe, cache: Cache) -> Origin:
    """Return where a SOURCE is and of which kind, and refuse options that do not apply to it. This makes no request."""
    if download.is_url(typed):
        found = kinds.of_file_name(urlsplit(typed).path).locate(typed, cache)
    elif tag := addresses.tag_beside_a_path(typed, cache, Path(recipe.out).expanduser()):
        found = tag
    else:
        kind = kinds.of(Path(typed).expanduser()) if typed else kinds.known()["model"]
        found = kind.locate(typed, cache)
    if found.local:
        found = found.model_copy(update={"id": names.for_repo(found.id)})
    _refuse_unused_options(found, recipe)
    sizes = {"ch": recipe.configure.in_chans, "cls": recipe.configure.num_classes}
    return found.model_copy(update={"suffix": "".join(f"-{size}{unit}" for unit, size in sizes.items() if size)})


def identify_model(typed: str, cache: Cache) -> Origin:
    """Return the MODEL of `evaluate` or `verify`. A run's folder stands for the weights that `run` would release."""
    run = Run(Path(typed).expanduser())
    if typed and not addresses.tag_beside_a_path(typed, cache) and run_folder.is_run(run.folder):
        is_damaged_model = not run.has_log() and [path.name for path in run.checkpoints] == [WEIGHTS]
        if not is_damaged_model:
            defaults = load([], {})
            return prepare(identify(typed, defaults, cache), None, defaults, cache)
    return addresses.origin_of_model(typed, cache)


def given_labels(found: Origin, recipe: Recipe, cache: Cache) -> GivenLabels:
    """Return what `--labels` stands for. The order of class folders depends on the script that trained the source."""
    option, path = recipe.configure.labels, Path(found.address or "")
    needs_run = option and Path(option).expanduser().is_dir() and found.address and path.exists()
    if not (needs_run and kinds.known()[found.kind].chooses_weights):
        return label_file.resolve(option, None)
    return label_file.resolve(option, run_settings.of(path, recipe.configure.arch, cache))


def prepare(found: Origin, revision: str | None, recipe: Recipe, cache: Cache) -> Origin:
    """Pin the source. Make it a model folder in the cache if it is none yet, or if the recipe adapts it."""
    settings, ready = recipe.configure, fetching.pin(found, revision)
    # The labels, the task and the format are decided later, and change no weight.
    shaping = settings.model_dump(exclude={"labels", "task", "format"})
    if ready.kind == "model" and ready.repo and not ready.is_tag:
        ready = _as_adapter_if_one(ready, cache)
    if ready.local:
        ready = ready.model_copy(update={"blend": lineage.of(ready.local.folder / WEIGHTS)})
    elif ready.address:
        ready = _materialise(ready, recipe, shaping, cache)

    def adapt(work: Path) -> Origin:
        from pipeline.sources import adapting

        return adapting.adapt(work, ready, fetching.cached_files(ready, cache), settings)

    return (
        cache.step("adapt", [ready, shaping], Origin, adapt)
        if adapts(recipe) and kinds.known()[ready.kind].is_converted
        else ready
    )


def adapts(recipe: Recipe) -> bool:
    """Return whether the recipe changes a model's weights or its preprocessing."""
    settings = recipe.configure
    return bool(settings.in_chans or settings.num_classes or settings.preprocessing())


def describe(ready: Origin, recipe: Recipe, labels: GivenLabels, cache: Cache) -> Source:
    """Read a prepared source's settings, and choose the format of its release."""
    kind = kinds.known()[ready.kind]

    def read(work: Path) -> Source:
        log.info("reading the source ...")
        return kind.describe(ready, fetching.settings(ready), recipe.configure, labels)

    return cache.step("describe", [ready, recipe.configure, labels], kind.record, read)


def _as_adapter_if_one(pinned: Origin, cache: Cache) -> Origin:
    """Return a repo as a LoRA adapter if it holds one, which its name alone does not tell."""

    def look(work: Path) -> Origin:
        weights = adapters.weights_in_repo(str(pinned.repo), str(pinned.revision))
        return pinned.model_copy(update={"kind": "lora", "address": weights}) if weights else pinned

    return cache.step("repo", pinned, Origin, look)


def _refuse_unused_options(found: Origin, recipe: Recipe) -> None:
    """Refuse an option that would do nothing for this kind of source, since the user expects something of it."""
    kind, settings = kinds.known()[found.kind], recipe.configure
    choosing = {
        "arch": settings.arch,
        "model-arg": settings.model_args,
        **recipe.fetch.model_dump(exclude={"revision"}),
    }
    for option, value in choosing.items():
        if value and not kind.chooses_weights:
            raise InputError(f"--{option} is for a checkpoint or a run, and {found.id} is neither.", "Leave it out.")
    if kind.is_converted and settings.input_shapes:
        raise InputError(f"configure.input_shapes is for an ncnn model, and {found.id} is none.", "Leave it out.")
    changing = {
        "--export": recipe.export.formats,
        "--format": settings.format != "auto",
        "--task": settings.task,
        "--in-chans": settings.in_chans,
        "--num-classes": settings.num_classes,
    }
    if not kind.is_converted and (given := [option for option, value in changing.items() if value]):
        raise InputError(
            f"{given[0]} does not apply to {found.id}: an {kind.title} is released as it is.", "Leave it out."
        )


def _materialise(pinned: Origin, recipe: Recipe, shaping: object, cache: Cache) -> Origin:
    """Have the source's kind write it as a model folder, unless the cache has that already."""
    kind = kinds.known()[pinned.kind]
    extras.require(pinned.id, *kind.libraries, extra=kind.name)
    path = fetching.local_path(pinned)
    origin = pinned.model_copy(update={"address": None, "blend": lineage.of(kind.weights_file(path))})
    read = {file.name: File.at(file) for file in kind.files_read(path)}

    def build(work: Path) -> Origin:
        ready = kind.materialise(work, origin, path, recipe)
        if changed := [name for name, file in read.items() if not file.is_unchanged()]:
            raise InputError(f"{changed[0]} changed while it was read.", "Wait until it is saved, and run it again.")
        return ready

    key = [origin, read, kind.surroundings(origin, path), recipe.fetch, shaping]
    return cache.step("checkpoint", key, Origin, build)

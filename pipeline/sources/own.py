"""A user's own weights, and adapted ones, as a model folder in the cache. Imports torch only on a miss."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from pipeline.errors import InputError
from pipeline.hub import download
from pipeline.recipe import Recipe
from pipeline.records import File, Origin
from pipeline.sources import origin
from pipeline.training import run_folder
from pipeline.training.run_folder import Run
from pipeline.workdir import Cache

_HUB_FILE = re.compile(r"(?:hf://|hf-hub:)?([\w.-]+/[\w.-]+)/(.+)")
_GENERIC = re.compile(
    r"(?i)([\W\d_]|checkpoint|ckpt|model|pytorch|weights|best|last|latest|final|epoch|iter|step|ema|raw)*"
)


def identify(typed: str, recipe: Recipe, cache: Cache) -> Origin:
    """Any SOURCE. Makes no request."""
    path, hub_file = Path(typed).expanduser().absolute(), _HUB_FILE.fullmatch(typed)
    # With `--out .`, a release's folder is spelled like its tag.
    if typed == path.name and path.exists() and (tag := origin.tag(typed, cache)):
        found = tag
    elif download.is_url(typed):
        found = Origin(id=release_name(typed), url=_public(typed), checkpoint=typed)
    elif typed and (path.is_file() or run_folder.is_run(path)):
        found = Origin(id=release_name(typed), checkpoint=str(path))
    elif not run_folder.is_checkpoint(typed) or path.is_dir():
        found = origin.identify(typed, cache)
    elif hub_file and download.may_be_repo(hub_file[1]) and not Path(hub_file[1]).is_dir():
        found = Origin(id=release_name(typed), repo=hub_file[1], checkpoint=hub_file[2])
    else:
        raise InputError(f"The checkpoint {typed} does not exist.", "Give a path, an https URL or hf://NS/NAME/FILE.")
    for option, value in (
        ("arch", recipe.configure.arch),
        ("weights", recipe.fetch.weights),
        ("metric", recipe.fetch.metric),
    ):
        if value and not found.checkpoint:
            raise InputError(f"--{option} is for a checkpoint or a run, and {found.id} is neither.", "Leave it out.")
    settings = recipe.configure
    suffix = f"-{settings.in_chans}ch" * bool(settings.in_chans) + f"-{settings.num_classes}cls" * bool(
        settings.num_classes
    )
    return found.model_copy(update={"suffix": suffix})


def release_name(typed: str) -> str:
    """Fit for a repo. A name such as `last.pth` gains that of its run."""
    path = Path(urlsplit(typed).path if download.is_url(typed) else typed).expanduser()
    name = (
        path.resolve().name if path.is_dir() else re.sub(r"(?i)(\.(pth|pt|tar|ckpt|safetensors|bin))+$", "", path.name)
    )
    if path.is_file() and _GENERIC.fullmatch(name) and Run(path.parent).has_log():
        name = f"{path.resolve().parent.name}-{name}"
    return re.sub(r"[^A-Za-z0-9_.-]+|[.-]{2,}", "-", name)[:80].strip(".-") or "model"


def prepare(pinned: Origin, recipe: Recipe, cache: Cache) -> Origin:
    """With `local` set, unless the source is released as it is."""
    settings, ready = recipe.configure, pinned
    # The labels and the format are decided later, and change no weight.
    shaping = settings.model_dump(exclude={"labels", "format"})
    if pinned.checkpoint:
        path = _on_disk(pinned, cache)
        run = Run.around(path)
        alone = not path.is_dir() and pinned.checkpoint != str(path)  # its neighbours are other downloads
        key = [pinned.id, path, path.stat().st_size, path.stat().st_mtime_ns, None if alone else run.stamp()]

        def load(work: Path) -> Origin:
            from pipeline.sources import importing

            return importing.run(
                work, pinned.model_copy(update={"checkpoint": None}), path, None if alone else run, recipe
            )

        ready = cache.step("checkpoint", [key, pinned.suffix, pinned.revision, recipe.fetch, shaping], Origin, load)

    def adapt(work: Path) -> Origin:
        from pipeline.sources import adapting

        return adapting.run(work, ready, origin.cached_files(ready, cache), settings)

    if settings.in_chans or settings.num_classes or settings.preprocessing():
        return cache.step("adapt", [ready, shaping], Origin, adapt)
    return ready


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

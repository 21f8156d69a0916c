"""Works out where a source is from what the user typed. It makes no request, and only a timm name imports torch."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from pipeline.core.cache import Cache
from pipeline.core.errors import InputError
from pipeline.core.filenames import CARD, CONFIG
from pipeline.core.files import File
from pipeline.core.records import Record
from pipeline.hub import download
from pipeline.models.records import ModelFiles
from pipeline.sources import fetching, kinds, names
from pipeline.sources.records import Origin
from pipeline.training.run_folder import Run

_HUB_FILE = re.compile(r"(?:hf://|hf-hub:)?([\w.-]+/[\w.-]+)/(.+)")
_GENERIC_NAME = re.compile(
    r"(?i)([\W\d_]|checkpoint|ckpt|model|pytorch|weights|best|last|latest|final|epoch|iter|step|ema|raw)*"
)


class _Lookup(Record):
    origin: Origin | None


def origin_of(typed: str) -> Origin:
    """Return the origin of a file or a run that is given as a path, an https URL or `hf://NS/NAME/FILE`."""
    if download.is_url(typed):
        parts = urlsplit(typed)
        if parts.scheme != "https" and parts.hostname not in ("127.0.0.1", "localhost"):
            raise InputError("Over plain http, anyone on the way could change the weights.", "Give an https URL.")
        return Origin(id=release_name(typed), url=download.redact_url(typed), address=typed)
    if (path := Path(typed).expanduser().absolute()).exists():
        return Origin(id=release_name(typed), address=str(path))
    hub_file = _HUB_FILE.fullmatch(typed)
    if hub_file and download.may_be_repo(hub_file[1]) and not Path(hub_file[1]).is_dir():
        return Origin(id=release_name(typed), repo=hub_file[1], address=hub_file[2])
    raise InputError(f"The checkpoint {typed} does not exist.", "Give a path, an https URL or hf://NS/NAME/FILE.")


def origin_of_model(typed: str, cache: Cache) -> Origin:
    """Return the origin of a timm name, a Hub repo or a model's folder. A folder wins over a repo spelled alike."""
    if found := tag_beside_a_path(typed, cache):
        return found
    if typed and (folder := Path(typed).expanduser().absolute()).is_dir():
        needed = fetching.needed_files(typed, (path.name for path in folder.iterdir()))
        local = ModelFiles(folder=folder, files={name: File.at(folder / name) for name in needed})
        beside = {CARD: File.at(folder / CARD)} if (folder / CARD).is_file() else {}
        return Origin(id=folder.resolve().name, local=local, beside=beside)
    name = typed.strip().removeprefix("hf-hub:")
    is_path = bool(set(name).intersection("/\\"))
    may_be_tag = name.lower().startswith("timm/") or not (is_path or Path(typed).expanduser().is_file())
    if may_be_tag and (found := _tag(typed, cache, required=not is_path)):
        return found
    if not download.may_be_repo(name):
        remedy = f"Give a timm name, a Hub repo as NS/NAME, or a folder that holds {CONFIG}."
        raise InputError(f"The model {typed} is not a folder.", remedy)
    return Origin(id=name, repo=name)


def tag_beside_a_path(typed: str, cache: Cache, out: Path | None = None) -> Origin | None:
    """Return the timm model that `typed` names, if something of that name also lies in the working directory.

    Raise if that could be a source too. It cannot if it holds no model, or if it is the model's release in `out`.
    """
    path = Path(typed)
    if (
        typed.lower().endswith(kinds.suffixes())
        or not re.fullmatch(r"(?i)(timm/)?\w[\w.-]*", typed)
        or not path.exists()
    ):
        return None
    if not (found := _tag(typed, cache)):
        return None
    is_source = (path / CONFIG).is_file() or kinds.of(path).name != "model"
    if is_source and not (out and (out / found.name).resolve() == path.resolve()):
        what = "file" if path.is_file() else "folder"
        raise InputError(
            f"{typed} is both a {what} here and the name of a timm model.",
            f"Write ./{typed} for the {what}, or {'hf-hub:' if '/' in typed else 'timm/'}{typed} for timm's model.",
        )
    return found


def release_name(typed: str) -> str:
    """Return the name of a file's or folder's release. A name such as `last.pth` gains that of its run."""
    path = Path(urlsplit(typed).path if download.is_url(typed) else typed).expanduser()
    endings = "|".join(map(re.escape, (*kinds.suffixes(), ".tar", ".ncnn")))
    name = path.resolve().name if path.is_dir() else re.sub(f"(?i)({endings})+$", "", path.name)
    if name.lower() == "model" and path.is_file() and not kinds.of(path).is_converted:  # as its own release names it
        name = path.resolve().parent.name
    if path.is_file() and _GENERIC_NAME.fullmatch(name) and Run(path.parent).has_log():
        name = f"{path.resolve().parent.name}-{name}"
    return names.for_repo(name)


def was_looked_up(typed: str, cache: Cache) -> bool:
    """Return whether the cache knows what timm's registry says of this name, so that timm need not be imported."""
    return any(cache.holds("tag", [typed, required], _Lookup) for required in (True, False))


def _tag(typed: str, cache: Cache, *, required: bool = False) -> Origin | None:
    """Look a name up in timm's registry, through the cache. An unknown one is an error only if it is `required`."""

    def look_up(work: Path) -> _Lookup:
        from pipeline.sources import timm_registry

        return _Lookup(origin=timm_registry.lookup(typed) if required or timm_registry.knows(typed) else None)

    return cache.step("tag", [typed, required], _Lookup, look_up).origin

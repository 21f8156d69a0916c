"""Write a comparison as one HTML page that needs no other file, no script and no network."""

import base64
import io
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pipeline.core import files
from pipeline.core.errors import InputError
from pipeline.evaluation.comparison import wording
from pipeline.evaluation.comparison.records import Comparison
from pipeline.evaluation.photos import readers
from pipeline.evaluation.photos.records import Dataset, Photo

MAX_PHOTOS = 60  # of those that got worse, and again of those that got better
MAX_ROWS = 40  # in each table
_THUMBNAIL_SIDE = 200
_OPENING = '<!doctype html>\n<html lang="en">\n<meta name="generator" content="hubship compare">\n'


def require_writable(path: Path) -> None:
    """Raise if `path` cannot be written, or if that would overwrite anything but an earlier report."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, and {path} is not named like one.", "Give --report FILE.html.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {path.parent} is not a writable folder.", "Choose another --report.")
    if os.path.lexists(path) and not _is_replaceable(path):
        raise InputError(f"{path} exists, and is not a report of `compare`.", "Choose another --report.")


def _is_replaceable(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(_OPENING)) in (_OPENING.encode(), b"")


def write(path: Path, comparison: Comparison, dataset: Dataset, photos: Mapping[str, Photo]) -> None:
    """Write the page, whole or not at all. `photos` are those of the dataset, by their names."""
    import jinja2

    from pipeline.evaluation.comparison import plot

    shown = {
        change: [one for one in comparison.photos if one.change == change][:MAX_PHOTOS]
        for change in ("worse", "better")
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["short"] = wording.shortened
    page = environment.get_template("report.html.j2").render(
        comparison=comparison,
        wording=wording,
        shown=shown,
        max_rows=MAX_ROWS,
        plot=_data_url("image/svg+xml", plot.as_svg(comparison)),
        thumbnails=_thumbnails(dataset, sorted(photos[one.photo] for group in shown.values() for one in group)),
    )
    require_writable(path)  # A file may have appeared while the models were scored.
    with files.replacing(path) as partial:
        partial.write_bytes((_OPENING + page).encode())


def _thumbnails(dataset: Dataset, photos: list[Photo]) -> dict[str, str]:
    """Return a small copy of each photo by its name. The copies keep none of the photos' metadata."""
    from pipeline.evaluation.inference import machine
    from pipeline.evaluation.pixels import decoding

    def shrunk(photo: Photo, source: Path | bytes) -> tuple[str, str]:
        image = decoding.decode(photo.id, decoding.content(photo.id, source))
        image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        image.info.clear()
        image.save(stream := io.BytesIO(), "JPEG", quality=80)
        return photo.id, _data_url("image/jpeg", stream.getvalue())

    with ThreadPoolExecutor(threads := min(4, machine.cores())) as pool:
        return dict(pool.map(shrunk, photos, readers.read(dataset, photos), buffersize=threads))


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"

"""From a photo's bytes to an RGB image, or to an error with the photo's name."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import datasets
from PIL import Image, UnidentifiedImageError

from pipeline.errors import InputError

MAX_ASPECT_RATIO = 200  # resizing by the shortest edge takes memory in proportion

# Turns a photo upright and drops its alpha, as `pipeline()` does.
_DECODER = datasets.Image(mode="RGB")


def check_header(name: str, photo: Path | BytesIO) -> None:
    with _reading(name), Image.open(photo) as image:
        if max(image.size) > MAX_ASPECT_RATIO * min(image.size):
            raise ValueError(f"it is over {MAX_ASPECT_RATIO} times as long as it is wide")


def decode(name: str, content: bytes) -> Image.Image:
    check_header(name, BytesIO(content))
    with _reading(name):
        image: Image.Image = _DECODER.decode_example({"path": None, "bytes": content})
    return image


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "it is in no format that Pillow knows" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(
            f"Cannot read the photo {name}: {reason}.", "Replace or remove it; no photo is skipped."
        ) from error

"""Decode a photo, or raise an error that names it. Worker processes import this module, so it stays light."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from pipeline.core import limits, machine_failures
from pipeline.core.errors import InputError

MAX_ASPECT_RATIO = 200  # resizing by the shortest edge takes memory in proportion


def check_header(name: str, photo: Path) -> None:
    """Raise `InputError` unless the photo's header is readable and its size acceptable. No pixel is decoded."""
    with _opened(name, photo):
        pass


def content(name: str, photo: Path | bytes) -> bytes:
    """Return a photo's encoded bytes, read from disk if `photo` is a path."""
    with _reporting_damage(name):
        if isinstance(photo, Path) and photo.stat().st_size > limits.MAX_PHOTO_BYTES:
            raise ValueError("it is over 1 GB")
        return photo if isinstance(photo, bytes) else photo.read_bytes()


def decode(name: str, encoded: bytes) -> Image.Image:
    """Return the photo upright and in RGB, as Transformers' `pipeline()` reads it unless it has over 8 bits."""
    with _opened(name, BytesIO(encoded)) as opened:
        image: Image.Image = opened
        if _is_deep(opened):
            from pipeline.evaluation.pixels import depth  # It needs NumPy.

            image = depth.to_8_bits(opened, encoded)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        image.info.pop("transparency", None)  # otherwise Pillow warns that it is dropped
        return image if image.mode == "RGB" else image.convert("RGB")


def is_deep(name: str, encoded: bytes) -> bool:
    """Return whether a photo has over 8 bits per sample, which `pipeline()` may misread. No pixel is decoded."""
    if encoded.startswith(b"\xff\xd8"):  # Pillow reads only 8-bit JPEG files.
        return False
    with _opened(name, BytesIO(encoded)) as image:
        return _is_deep(image)


def _is_deep(image: ImageFile.ImageFile) -> bool:
    if image.mode == "F" or image.mode.startswith("I"):
        return True
    # A 16-bit colour photo has an 8-bit mode, and only its decoder's arguments tell.
    return (
        image.format in ("PNG", "TIFF")
        and image.mode in ("RGB", "RGBA")
        and any(";16" in str(tile.args) for tile in image.tile[:1])
    )


@contextmanager
def _opened(name: str, photo: Path | BytesIO) -> Iterator[ImageFile.ImageFile]:
    """Open a photo without decoding it, and refuse an extreme aspect ratio."""
    with _reporting_damage(name), Image.open(photo) as image:
        if max(image.size) > MAX_ASPECT_RATIO * min(image.size):
            raise ValueError(f"it is over {MAX_ASPECT_RATIO} times as long as it is wide")
        yield image


@contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    """Turn any failure but the machine's own into an `InputError` that names the photo."""
    try:
        yield
    except Exception as error:  # Pillow's decoders raise many types on damaged data
        machine_failures.raise_if_machine_failure(error)
        reason = "it is in no format that Pillow knows" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(
            f"Cannot read the photo {name}: {reason}.", "Replace or remove it; no photo is skipped."
        ) from None

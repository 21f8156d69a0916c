"""Reduce a photo with more than 8 bits per sample to 8 bits, by its range.

Pillow clips such a grey photo at 255, and keeps the high byte of a colour one, which leaves 12-bit data nearly black.
Where neither the file nor its values show the range, the photo is refused.
"""

import struct
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image, ImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION

_FULL_16_BITS = 65535
_ABOVE_14_BITS = 1 << 14  # Sensors write 10, 12 or 14 bits, so only a larger value shows that all 16 are in use.
_RANGE_TAGS = ((340, 341), (280, 281))  # TIFF's SMinSampleValue and SMaxSampleValue, and the same without the S
_UNKNOWN = "nothing says which value is white. Save it in 8 bits, scaled as the training photos were"
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}


def to_8_bits(image: ImageFile.ImageFile, encoded: bytes) -> Image.Image:
    """Return an unloaded deep photo in 8 bits, or raise `ValueError` if its range is unknown."""
    tags = dict(getattr(image, "tag_v2", {}))
    is_grey = len(image.getbands()) == 1
    samples: Any = np.asarray(image)
    if not is_grey:
        if samples[..., :3].max() >= _ABOVE_14_BITS >> 8 and not _declared_range(tags):
            return image
        samples = samples[..., :3].astype(np.uint16) << 8 | _low_bytes(encoded)[..., :3]
    if not np.isfinite(samples).all():
        raise ValueError("some of its values are not finite")
    if image.mode == "I" and tags.get(BITSPERSAMPLE) == (32,) and tags.get(339, (1,)) == (1,):  # an unsigned format
        samples = samples.view(np.uint32)

    low, high = _range(samples, image.format, tags, encoded)
    if (low, high) == (0, _FULL_16_BITS):
        pixels = samples >> 8  # as Pillow reduces colour photos
    else:
        pixels = np.rint((samples.astype(np.float32) - low) * (255 / (high - low))).clip(0, 255)
    if tags.get(PHOTOMETRIC_INTERPRETATION) == 0:  # White is zero, which Pillow heeds only up to 8 bits.
        pixels = 255 - pixels
    reduced = Image.fromarray(pixels.astype(np.uint8))
    reduced.info = image.info  # for the orientation
    return reduced


def _low_bytes(encoded: bytes) -> Any:
    """Return the bytes that Pillow drops from a 16-bit colour photo, by reading it in the other byte order."""
    with Image.open(BytesIO(encoded)) as image:
        tiles = []
        for tile in image.tile:
            mode, *others = tile.args if isinstance(tile.args, tuple) else (tile.args,)
            if not str(mode).startswith(("RGB;16", "RGBA;16", "RGBX;16")):
                raise ValueError(f"it is very dark for 16 bits, and {_UNKNOWN}")
            swapped = f"{str(mode)[:-1]}{_OTHER_BYTE[str(mode)[-1]]}"
            tiles.append(tile._replace(args=(swapped, *others) if isinstance(tile.args, tuple) else swapped))
        image.tile = tiles
        return np.asarray(image)


def _range(samples: Any, format: str | None, tags: dict[int, Any], encoded: bytes) -> tuple[float, float]:
    """Return the values that stand for black and for white."""
    least, most = samples.min().item(), samples.max().item()
    if (declared := _declared_range(tags)) and declared[0] <= least and most <= declared[1]:
        return declared
    is_float, is_16_bit = samples.dtype.kind == "f", samples.dtype.itemsize == 2
    if is_float and least > -0.5 / 255 and most < 1 + 0.5 / 255:
        return 0, 1
    if least >= 0 and not (is_float and (samples % 1).any()):
        if format in ("PPM", "JPEG2000") and not is_float:  # These state their range, and Pillow scales it to 16 bits.
            return 0, _FULL_16_BITS
        if format == "PNG" and (bits := _significant_bits(encoded)):
            # The standard wants the values scaled up to 16 bits, but some cameras leave them as they are.
            white, significant = (1 << bits) - 1, samples >> (16 - bits)
            is_shifted = (significant << (16 - bits) == samples).all()
            is_scaled = is_shifted or (abs(significant * (_FULL_16_BITS / white) - samples) <= 1).all()
            return 0, _FULL_16_BITS if is_scaled or most > white else white
        if most <= 255:
            return 0, 255
        if is_16_bit and (most >= _ABOVE_14_BITS or not (samples % 16).any()):  # Fewer bits may be shifted up.
            return 0, _FULL_16_BITS
        for white in (_FULL_16_BITS, (1 << 32) - 1):  # 8-bit values that were scaled up
            if most <= white and not (samples.astype(np.int64) % (white // 255)).any():
                return 0, white
    kind = "floats" if is_float else f"{8 * samples.dtype.itemsize}-bit integers"
    raise ValueError(f"it holds {kind} from {least:g} to {most:g}, and {_UNKNOWN}")


def _declared_range(tags: dict[int, Any]) -> tuple[float, float] | None:
    """Return the range that a TIFF file's tags declare."""
    for low_tag, high_tag in _RANGE_TAGS:
        if high_tag in tags:
            low, high = float(np.min(tags.get(low_tag, 0))), float(np.max(tags[high_tag]))
            # Many writers record the photo's own extremes in these tags, which is no range.
            if (low, high) == (-1, 1) or (low == 0 and high >= 255 and np.log2(high + 1).is_integer()):
                return low, high
    return (0, 4095) if tags.get(BITSPERSAMPLE) == (12,) else None


def _significant_bits(encoded: bytes) -> int | None:
    """Return the depth in a PNG file's sBIT chunk, which Pillow does not read."""
    position = 8
    while position + 8 <= len(encoded):
        length, kind = struct.unpack_from(">I4s", encoded, position)
        if kind in (b"sBIT", b"IDAT"):
            bits = max(encoded[position + 8 : position + 8 + min(length, 3)], default=0)
            return bits if kind == b"sBIT" and 0 < bits <= 16 else None
        position += length + 12
    return None

"""Photos with more than 8 bits per sample. Each is made from an 8-bit photo, which is the right answer."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from pipeline import InputError
from pipeline.evaluation.pixels import decoding
from tests.support import photos

COLOUR = np.random.default_rng(0).integers(0, 256, (40, 60, 3), dtype=np.uint8)
GREY = COLOUR[..., 0]


def scaled(pixels, white, dtype="u2"):
    values = pixels.astype("f8") * white / 255
    return (values if "f" in dtype else values.round()).astype(dtype)


def noisy(pixels):
    return pixels.astype("u2") << 8 | np.random.default_rng(1).integers(0, 256, pixels.shape, dtype="u2")


def pillow(values, format, **options):
    stream = io.BytesIO()
    Image.fromarray(values).save(stream, format, **options)
    return stream.getvalue()


def opencv(values, suffix):
    return cv2.imencode(suffix, values[..., ::-1] if values.ndim == 3 else values)[1].tobytes()


def with_sbit(png, *bits):
    chunk = b"sBIT" + bytes(bits)
    return png[:33] + struct.pack(">I", len(bits)) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:]


def upright(format):
    exif = Image.Exif()
    exif[274] = 6
    return pillow(np.rot90(scaled(GREY, 65535)).copy(), format, exif=exif)


READ = {
    "png": (opencv(noisy(GREY), ".png"), GREY),
    "tiff": (opencv(noisy(GREY), ".tiff"), GREY),
    "big-endian tiff": (pillow(scaled(GREY, 65535, ">u2"), "TIFF"), GREY),
    "white is zero": (pillow(scaled(255 - GREY, 65535), "TIFF", tiffinfo={262: 0}), GREY),
    "colour png": (opencv(noisy(COLOUR), ".png"), COLOUR),
    "colour tiff": (opencv(noisy(COLOUR), ".tiff"), COLOUR),
    "dark": (opencv(scaled(GREY // 32, 65535), ".png"), GREY // 32),
    "dark colour png": (opencv(scaled(COLOUR // 32, 65535), ".png"), COLOUR // 32),
    "dark colour tiff": (opencv(scaled(COLOUR // 32, 65535), ".tiff"), COLOUR // 32),
    "black": (opencv(scaled(GREY, 0), ".png"), GREY * 0),
    "8 bits in 16": (opencv(scaled(GREY, 255), ".png"), GREY),
    "8 bits in 16, colour": (opencv(scaled(COLOUR, 255), ".png"), COLOUR),
    "12 bits by tag": (pillow(scaled(GREY, 4095), "TIFF", tiffinfo={281: 4095}), GREY),
    "12 bits by sBIT": (with_sbit(opencv(scaled(GREY, 4095), ".png"), 12), GREY),
    "12 bits by sBIT, colour": (with_sbit(opencv(scaled(COLOUR, 4095), ".png"), 12, 12, 12), COLOUR),
    "12 bits scaled up, dark": (with_sbit(opencv(scaled(GREY // 32, 4095) << 4, ".png"), 12), GREY // 32),
    "12-bit pgm": (b"P5 60 40 4095\n" + scaled(GREY, 4095, ">u2").tobytes(), GREY),
    "floats": (pillow(scaled(GREY, 1, "f4"), "TIFF"), GREY),
    "floats to 255": (pillow(scaled(GREY, 255, "f4"), "TIFF"), GREY),
    "floats by tag": (pillow(scaled(GREY, 2, "f4") - 1, "TIFF", tiffinfo={340: -1.0, 341: 1.0}), GREY),
    "8 bits in 32": (pillow(scaled(GREY, 255, "i4"), "TIFF"), GREY),
    "16 bits in 32": (pillow(scaled(GREY, 65535, "i4"), "TIFF"), GREY),
    "32 bits": (opencv(scaled(GREY, 2**32 - 1, "u4"), ".tiff"), GREY),
    "sideways png": (upright("PNG"), GREY),
    "sideways tiff": (upright("TIFF"), GREY),
}
REFUSED = {
    "12 bits": opencv(scaled(GREY, 4095), ".png"),
    "14 bits": opencv(scaled(GREY, 16383), ".tiff"),
    "12 bits, colour png": opencv(scaled(COLOUR, 4095), ".png"),
    "12 bits, colour tiff": opencv(scaled(COLOUR, 4095), ".tiff"),
    "its own extremes as tags": pillow(scaled(GREY, 3000), "TIFF", tiffinfo={280: 0, 281: 3000}),
    "signed": opencv(scaled(GREY, 4000, "i2") - 1000, ".tiff"),
    "standardised": pillow(scaled(GREY, 4, "f4") - 2, "TIFF"),
    "radiance": pillow(scaled(GREY, 7, "f4"), "TIFF"),
    "counts": pillow(scaled(GREY, 1_000_000, "i4"), "TIFF"),
}


@pytest.mark.parametrize("name", READ)
def test_a_deep_photo_gives_its_8_bit_original(name):
    encoded, original = READ[name]
    assert np.array_equal(decoding.decode(name, encoded), Image.fromarray(original).convert("RGB"))
    assert decoding.is_deep(name, encoded)


@pytest.mark.parametrize("name", REFUSED)
def test_an_unknown_range_is_refused(name):
    with pytest.raises(InputError, match="nothing says which value is white"):
        decoding.decode(name, REFUSED[name])


def test_a_value_that_is_no_number_is_refused():
    with pytest.raises(InputError, match="not finite"):
        decoding.decode("it", pillow(np.full((4, 4), np.nan, "f4"), "TIFF"))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "BMP", "WEBP"])
def test_an_ordinary_photo_is_not_deep(format):
    assert not decoding.is_deep("it", photos.encoded(0, format=format))


def test_deep_photos_get_the_answers_of_their_originals(evaluate, tmp_path):
    def answer(name, content):
        (row,) = evaluate(photos.write(tmp_path / name, {"n01440764/photo": content})).rows
        return row["top1"], row["top5"], row["probability"]

    assert {answer(name, READ[name][0]) for name in ("png", "floats")} == {answer("plain", pillow(GREY, "PNG"))}

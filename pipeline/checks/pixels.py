"""The published processor gives the pixels of timm's evaluation transform."""

from collections.abc import Iterator
from typing import Any

import torch
from PIL import Image
from torchvision.transforms import CenterCrop, Compose

from pipeline.checks.subject import Finding, Subject, some
from pipeline.models import pretrained, probes
from pipeline.records import PROCESSOR

TOLERANCE = probes.PIXEL_TOLERANCE

_FIELDS = {
    "image_processor_type", "do_convert_rgb", "do_resize", "size", "resample", "do_center_crop", "crop_size",
    "do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std",
}  # fmt: skip


def check(subject: Subject) -> Finding:
    written = {field for field, value in subject.read_json(PROCESSOR).items() if value is not None}
    if absent := _FIELDS - written:
        return Finding(False, f"{PROCESSOR} leaves {some(absent)} to defaults, which vary between versions")

    processor = pretrained.processor(subject.folder)
    transform = subject.source_transform()
    exact = shifted = 0
    largest = 0.0
    for image in _probes(transform.transforms[0].size):
        got = processor(image, return_tensors="pt").pixel_values[0]
        rgb = image.convert("RGB")  # timm's loader does this before its transform
        wanted = transform(rgb)
        probe = f"a {image.width}x{image.height} {image.mode} image"
        if got.shape != wanted.shape:
            return Finding(False, f"{probe} comes out as {tuple(got.shape)}, and as {tuple(wanted.shape)} in timm")
        if (diff := _distance(got, wanted)) <= TOLERANCE:
            exact += 1
        elif (diff := _distance(got, _with_floored_crop(transform, rgb))) <= TOLERANCE:
            shifted += 1
        else:
            return Finding(False, f"{probe} differs from timm's pixels by up to {diff:.2g}", diff)
        largest = max(largest, diff)
    return Finding(
        True,
        f"{exact + shifted} probe images match timm's transform within {TOLERANCE:.0e}; "
        f"in {shifted} of them the crop is rounded one pixel the other way",
        largest,
    )


def _probes(edge: int) -> Iterator[Image.Image]:
    yield from probes.of_many_shapes(edge)
    # Opaque: timm's transform has no notion of transparency.
    for mode in ("L", "1", "P", "LA", "RGBA", "CMYK", "YCbCr"):
        yield probes.image(400, 300).convert(mode)


def _with_floored_crop(transform: Any, image: Image.Image) -> torch.Tensor:
    """timm's pixels with the crop's origin rounded down, as Transformers does; torchvision rounds half to even.

    The two differ, by one pixel, exactly where (resized - crop) % 4 == 3.
    """
    height, width = next(step.size for step in transform.transforms if isinstance(step, CenterCrop))
    whole: torch.Tensor = Compose([step for step in transform.transforms if not isinstance(step, CenterCrop)])(image)
    top, left = (whole.shape[1] - height) // 2, (whole.shape[2] - width) // 2
    return whole[:, top : top + height, left : left + width]


def _distance(a: torch.Tensor, b: torch.Tensor) -> float:
    return (a - b).abs().max().item()

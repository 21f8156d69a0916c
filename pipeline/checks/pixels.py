"""The published processor gives the pixels of the source's."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from PIL import Image
from torchvision.transforms import CenterCrop, Compose

from pipeline.checks.subject import Finding, Subject, Verdict, abridged, distance
from pipeline.core.filenames import PROCESSOR
from pipeline.models import preprocessing, probes, processor
from pipeline.models.folders.base import ModelFolder, Transform
from pipeline.models.preprocessing import Preprocessing

TOLERANCE = probes.PIXEL_TOLERANCE
TIES_ONLY = 0.01  # of the pixels' spread; one level of 255 is 0.004 of their range

_FIELDS = {
    "image_processor_type", "do_convert_rgb", "do_resize", "size", "resample", "do_center_crop", "crop_size",
    "do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std",
}  # fmt: skip
_MODES = ("L", "1", "P", "LA", "RGBA", "CMYK", "YCbCr")  # all opaque: timm's transform has no notion of transparency


def check(subject: Subject) -> Finding:
    """Compare the pixels of both processors on images of many shapes."""
    channels, published = subject.published.channels, subject.published.published_transform()
    in_timm = subject.in_timm.timm_transform() if subject.in_timm and subject.crosses_formats else None
    ours, theirs = (preprocessing.read(one.preprocessing_settings()) for one in (subject.published, subject.source))
    count = shifted = 0
    largest = 0.0
    for image in probes.of_many_shapes(theirs.resize[0] if theirs else 256):
        got, wanted = published(image), subject.transform(image)
        diff = plain = distance(got, wanted)
        if plain > TOLERANCE and in_timm:
            floored = _with_floored_crop(in_timm, probes.with_channels(image, channels))
            diff = min(plain, distance(got if subject.source is subject.in_timm else wanted, floored))
        if not diff <= TOLERANCE:
            return _mismatch(image, got, wanted, diff, ours, theirs)
        count, shifted, largest = count + 1, shifted + (plain > TOLERANCE), max(largest, diff)

    matching = f"{count} probe images get the source's pixels within {TOLERANCE:.0e}"
    if shifted:
        matching += f"; in {shifted} of them the crop is rounded one pixel the other way"
    if untidy := "; ".join(_untidy(subject.published, published)):
        return Finding(Verdict.UNTIDY, f"{matching}, but {untidy}", largest)
    return Finding(Verdict.CLOSE if shifted else Verdict.SAME, matching, largest)


def _mismatch(
    image: Image.Image,
    got: torch.Tensor,
    wanted: torch.Tensor,
    diff: float,
    ours: Preprocessing | None,
    theirs: Preprocessing | None,
) -> Finding:
    pairs = zip(ours.phrases(), theirs.phrases(), strict=True) if ours and theirs else ()
    reasons = [f"it {a}, where the source {b}" for a, b in pairs if a != b]
    probe = f"a {image.width}x{image.height} image"
    if got.shape != wanted.shape:
        seen = f"{probe} comes out as {tuple(got.shape)}, and as {tuple(wanted.shape)} from the source"
    else:
        seen = f"{probe} differs from the source's pixels by up to {diff:.2g}"
    # Another framing may show only slightly in one probe, and much more in the next.
    same_framing = ours and theirs and ours.geometry[:3] == theirs.geometry[:3]
    slight = same_framing and diff <= TIES_ONLY * wanted.std().item()
    return Finding(Verdict.WRONG if slight else Verdict.CHANGES_ANSWERS, "; ".join([*reasons, seen]), diff)


def _untidy(folder: ModelFolder, published: Transform) -> Iterator[str]:
    written = json.loads((folder.path / PROCESSOR).read_bytes()) if PROCESSOR in folder.model.files else {}
    if folder.format == "timm":
        # A folder is processed as `config.json` says, and a Hub repo by the class that this file names.
        if written.get("image_processor_type") != processor.WRAPPER:
            yield f"no {PROCESSOR} names timm's processor"
        return
    if absent := _FIELDS - {field for field, value in written.items() if value is not None}:
        yield f"{PROCESSOR} leaves {abridged(absent)} to defaults, which vary between versions"
    modes = _MODES if folder.channels == 3 else ()
    if refused := [mode for mode in modes if not _converts(published, probes.image(400, 300).convert(mode))]:
        yield f"images of mode {abridged(refused)} must be converted to RGB first"


def _converts(published: Transform, image: Image.Image) -> bool:
    with suppress(ValueError, TypeError, RuntimeError):
        return distance(published(image), published(image.convert("RGB"))) <= TOLERANCE
    return False


def _with_floored_crop(transform: Any, image: Image.Image | torch.Tensor) -> torch.Tensor:
    """timm's pixels with the crop's origin rounded down, as Transformers does; torchvision rounds half to even.

    The two differ, by one pixel, exactly where (resized - crop) % 4 == 3.
    """
    whole: torch.Tensor = Compose([step for step in transform.transforms if not isinstance(step, CenterCrop)])(image)
    height, width = next((step.size for step in transform.transforms if isinstance(step, CenterCrop)), whole.shape[1:])
    top, left = (whole.shape[1] - height) // 2, (whole.shape[2] - width) // 2
    return whole[:, top : top + height, left : left + width]

"""Check that the published image processor gives the same pixels as the source's."""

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
TIES_ONLY = 0.01  # relative to the pixels' standard deviation; one level of 255 is 0.004 of their range

_REQUIRED_FIELDS = {
    "image_processor_type", "do_convert_rgb", "do_resize", "size", "resample", "do_center_crop", "crop_size",
    "do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std",
}  # fmt: skip
_MODES = ("L", "1", "P", "LA", "RGBA", "CMYK", "YCbCr")  # all opaque: timm's transform has no notion of transparency


def check(subject: Subject) -> Finding:
    """Compare the pixels of both processors on images of many shapes."""
    channels, published = subject.published.channels, subject.published.published_transform()
    timm_transform = subject.in_timm.timm_transform() if subject.in_timm and subject.crosses_formats else None
    steps = preprocessing.read(subject.published.preprocessing_settings())
    source_steps = preprocessing.read(subject.source.preprocessing_settings())
    count = shifted = 0
    largest = 0.0
    for image in probes.of_many_shapes(source_steps.resize[0] if source_steps else 256):
        actual, expected = published(image), subject.transform(image)
        diff = direct_diff = distance(actual, expected)
        if direct_diff > TOLERANCE and timm_transform:
            floored = _with_floored_crop(timm_transform, probes.with_channels(image, channels))
            diff = min(direct_diff, distance(actual if subject.source is subject.in_timm else expected, floored))
        if not diff <= TOLERANCE:
            return _mismatch(image, actual, expected, diff, steps, source_steps)
        count, largest = count + 1, max(largest, diff)
        if direct_diff > TOLERANCE:
            shifted += 1

    matching = f"{count} probe images get the source's pixels within {TOLERANCE:.0e}"
    if shifted:
        matching += f"; in {shifted} of them the crop is rounded one pixel the other way"
    if flaws := "; ".join(_harmless_flaws(subject.published, published)):
        return Finding(Verdict.UNTIDY, f"{matching}, but {flaws}", largest)
    return Finding(Verdict.CLOSE if shifted else Verdict.SAME, matching, largest)


def _mismatch(
    image: Image.Image,
    actual: torch.Tensor,
    expected: torch.Tensor,
    diff: float,
    steps: Preprocessing | None,
    source_steps: Preprocessing | None,
) -> Finding:
    """Return the finding for an image whose pixels differ, naming each preprocessing step that differs."""
    pairs = zip(steps.phrases(), source_steps.phrases(), strict=True) if steps and source_steps else ()
    reasons = [f"it {a}, where the source {b}" for a, b in pairs if a != b]
    probe = f"a {image.width}x{image.height} image"
    if actual.shape != expected.shape:
        seen = f"{probe} comes out as {tuple(actual.shape)}, and as {tuple(expected.shape)} from the source"
    else:
        seen = f"{probe} differs from the source's pixels by up to {diff:.2g}"
    # A different resize or crop never counts as slight: it may barely show in one image, and clearly in the next.
    same_framing = steps and source_steps and steps.geometry[:3] == source_steps.geometry[:3]
    slight = same_framing and diff <= TIES_ONLY * expected.std().item()
    return Finding(Verdict.WRONG if slight else Verdict.CHANGES_ANSWERS, "; ".join([*reasons, seen]), diff)


def _harmless_flaws(folder: ModelFolder, published: Transform) -> Iterator[str]:
    """Yield each flaw of the processor's config that does not change the pixels of an RGB image."""
    written = json.loads((folder.path / PROCESSOR).read_bytes()) if PROCESSOR in folder.model.files else {}
    if folder.format == "timm":
        # Transformers picks a local folder's processor from `config.json`, but a Hub repo's from this file.
        if written.get("image_processor_type") != processor.WRAPPER:
            yield f"no {PROCESSOR} names timm's processor"
        return
    if absent := _REQUIRED_FIELDS - {field for field, value in written.items() if value is not None}:
        yield f"{PROCESSOR} leaves {abridged(absent)} to defaults, which vary between versions"
    modes = _MODES if folder.channels == 3 else ()
    if refused := [mode for mode in modes if not _converts_to_rgb(published, probes.image(400, 300).convert(mode))]:
        yield f"images of mode {abridged(refused)} must be converted to RGB first"


def _converts_to_rgb(published: Transform, image: Image.Image) -> bool:
    """Return whether the processor gives the same pixels for the image as for its RGB conversion."""
    with suppress(ValueError, TypeError, RuntimeError):
        return distance(published(image), published(image.convert("RGB"))) <= TOLERANCE
    return False


def _with_floored_crop(transform: Any, image: Image.Image | torch.Tensor) -> torch.Tensor:
    """Return timm's pixels with the crop's origin rounded down, as Transformers rounds it.

    torchvision rounds half to even. The two differ, by one pixel, exactly where (resized - crop) % 4 == 3.
    """
    whole: torch.Tensor = Compose([step for step in transform.transforms if not isinstance(step, CenterCrop)])(image)
    height, width = next((step.size for step in transform.transforms if isinstance(step, CenterCrop)), whole.shape[1:])
    top, left = (whole.shape[1] - height) // 2, (whole.shape[2] - width) // 2
    return whole[:, top : top + height, left : left + width]

"""From a Keras file to a model folder in timm's format."""

from pathlib import Path

import torch
from torch.nn import functional

from pipeline.core.errors import CheckError, InputError
from pipeline.formats.keras import darknet, file
from pipeline.models import timm_model, timm_writer
from pipeline.models.records import Blueprint
from pipeline.recipe import Configure
from pipeline.sources.records import InputFile, Origin

TOLERANCE = 1e-5  # of the largest feature
_SIDE = 416  # YOLOv3's


def run(work: Path, origin: Origin, path: Path, settings: Configure) -> Origin:
    with file.opened(path) as keras:
        try:
            body = darknet.find(keras)
        except darknet.MisfitError as error:
            raise InputError(
                f"{path.name} fits no architecture that hubship knows: {error}.",
                "Only YOLOv3's Darknet-53 is released from Keras. `collect` writes any file as a PyTorch state dict.",
            ) from None
        size = (settings.input_size,) * 2 if settings.input_size else body.size or (_SIDE, _SIDE)
        if any(side % darknet.STRIDE for side in size):
            raise InputError(
                f"At {size[1]} x {size[0]} pixels, timm's Darknet-53 pads otherwise than Keras'.",
                f"Set `configure.input_size` in a recipe to a multiple of {darknet.STRIDE}.",
            )
        state = {key: torch.from_numpy(array) for key, array in darknet.tensors(body).items()}
        local = timm_writer.write(work, _blueprint(size), [], state)
        notes = (*darknet.notes(keras, body), _proven(body, work))
    update = {"local": local, "inputs": (InputFile.at(path),), "adapted": True, "notes": notes}
    return origin.model_copy(update=update)


def _blueprint(size: tuple[int, ...]) -> Blueprint:
    # Nothing of timm's own entry, whose tag, licence, mean and crop are those of other weights.
    cfg = {
        "input_size": [3, *size],
        "interpolation": "bicubic",
        "crop_pct": 1.0,
        "crop_mode": "squash",
        "mean": [0.0] * 3,
        "std": [1.0] * 3,
        "num_classes": 0,
        "first_conv": "stem.conv1.conv",
        "classifier": "head.fc",
    }
    return Blueprint(architecture=darknet.ARCHITECTURE, model_args=darknet.MODEL_ARGS, pretrained_cfg=cfg)


def _proven(body: darknet.Body, folder: Path) -> str:
    """The stages take the folder as the source, so it is held against the file here."""
    pixels = torch.rand(1, 3, 64, 96, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    with torch.no_grad():
        wanted = _as_in_keras(body, pixels)
        error = (timm_model.load_folder(folder).double().forward_features(pixels) - wanted).abs().max()
    if not (relative := (error / wanted.abs().max()).item()) <= TOLERANCE:
        raise CheckError(
            f"Reloaded by timm, the features are {relative:.1e} off those of the Keras file's own layers.",
            "Check that its weights are finite, and try the timm version in hubship's constraints.txt.",
        )
    return (
        f"Reloaded by timm, it gives the features of the Keras file's own layers within {relative:.0e} of the largest."
    )


def _as_in_keras(body: darknet.Body, x: torch.Tensor) -> torch.Tensor:
    """From the file's tensors as they are, with Keras' padding, epsilon and slope."""
    before = x
    for one in body.units:
        own = one.convolution.weights | one.norm.weights
        weights = {role: torch.from_numpy(dataset[()].astype("float64")) for role, dataset in own.items()}
        start = one.unit.kernel[0] // 2
        padded = functional.pad(x, (start, start if one.unit.stride == 1 else 0) * 2)
        y = functional.conv2d(padded, weights["kernel"].permute(3, 2, 0, 1), stride=one.unit.stride).movedim(1, -1)
        y = (y - weights["moving_mean"]) / (weights["moving_variance"] + one.epsilon).sqrt()
        y = (y * weights.get("gamma", 1) + weights.get("beta", 0)).movedim(-1, 1)
        y = torch.where(y < 0, one.slope * y, y)
        before, x = x, y + before if one.unit.residual else y
    return x

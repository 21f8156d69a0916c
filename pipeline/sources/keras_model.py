"""Turn a Keras file that holds YOLOv3's Darknet-53 into a model folder in timm's format."""

from pathlib import Path

import torch
from torch.nn import functional

from pipeline.core.errors import CheckError, InputError
from pipeline.formats.keras import darknet, file
from pipeline.models import timm_model, timm_writer
from pipeline.models.records import Blueprint
from pipeline.recipe import Configure
from pipeline.sources.records import InputFile, Origin

TOLERANCE = 1e-5  # relative to the largest feature
_DEFAULT_SIZE = 416  # YOLOv3's usual input size, in pixels


def import_darknet(work: Path, origin: Origin, path: Path, settings: Configure) -> Origin:
    """Write the file's Darknet-53 into `work`, verify it, and return the origin with that folder as `local`."""
    with file.opened(path) as keras:
        try:
            body = darknet.find(keras)
        except darknet.MisfitError as error:
            raise InputError(
                f"{path.name} fits no architecture that hubship knows: {error}.",
                "Only YOLOv3's Darknet-53 is released from Keras. `collect` writes any file as a PyTorch state dict.",
            ) from None
        size = (settings.input_size,) * 2 if settings.input_size else body.size or (_DEFAULT_SIZE, _DEFAULT_SIZE)
        if any(side % darknet.STRIDE for side in size):
            raise InputError(
                f"At {size[1]} x {size[0]} pixels, timm's Darknet-53 pads differently from Keras'.",
                f"Set `configure.input_size` in a recipe to a multiple of {darknet.STRIDE}.",
            )
        state = {key: torch.from_numpy(array) for key, array in darknet.tensors(body).items()}
        local = timm_writer.write(work, _blueprint(size), [], state)
        notes = (*darknet.notes(keras, body), _verify_features(body, work))
    update = {"local": local, "inputs": (InputFile.at(path),), "adapted": True, "notes": notes}
    return origin.model_copy(update=update)


def _blueprint(size: tuple[int, ...]) -> Blueprint:
    """Return the blueprint of a headless Darknet-53 that takes pixels from 0 to 1 at this height and width."""
    # timm's own `pretrained_cfg` is not used, since its tag, licence, mean and crop belong to other weights.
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


def _verify_features(body: darknet.Body, folder: Path) -> str:
    """Check that the folder gives the Keras file's features, and return a note that says how closely.

    The later stages treat the folder as the source, so this is the only comparison with the file itself.
    """
    pixels = torch.rand(1, 3, 64, 96, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    with torch.no_grad():
        expected = _keras_forward(body, pixels)
        error = (timm_model.load_folder(folder).double().forward_features(pixels) - expected).abs().max()
    if not (relative := (error / expected.abs().max()).item()) <= TOLERANCE:
        raise CheckError(
            f"Reloaded by timm, the features differ from the Keras file's by a relative error of {relative:.1e}.",
            "Check that its weights are finite, and try the timm version in hubship's constraints.txt.",
        )
    return (
        f"Reloaded by timm, it gives the features of the Keras file's own layers within {relative:.0e} of the largest."
    )


def _keras_forward(body: darknet.Body, x: torch.Tensor) -> torch.Tensor:
    """Compute the features in fp64 from the file's unconverted tensors, with Keras' padding, epsilon and slope."""
    shortcut = x
    for block in body.units:
        stored = block.convolution.weights | block.norm.weights
        weights = {role: torch.from_numpy(dataset[()].astype("float64")) for role, dataset in stored.items()}
        pad = block.unit.kernel[0] // 2
        padded = functional.pad(x, (pad, pad if block.unit.stride == 1 else 0) * 2)
        y = functional.conv2d(padded, weights["kernel"].permute(3, 2, 0, 1), stride=block.unit.stride).movedim(1, -1)
        y = (y - weights["moving_mean"]) / (weights["moving_variance"] + block.epsilon).sqrt()
        y = (y * weights.get("gamma", 1) + weights.get("beta", 0)).movedim(-1, 1)
        y = torch.where(y < 0, block.slope * y, y)
        shortcut, x = x, y + shortcut if block.unit.residual else y
    return x

"""Read the preprocessing with which a run of mmpretrain or mmcls validates."""

from collections.abc import Mapping
from typing import Any

from pipeline.sources.recorded import pixels
from pipeline.sources.recorded.openmmlab_config import kind
from pipeline.sources.recorded.records import Obstacle, Recorded

type Step = dict[str, Any]

_NO_GEOMETRY = {
    "LoadImageFromFile", "Normalize", "PackInputs", "PackClsInputs", "ImageToTensor", "ToTensor", "Collect",
}  # fmt: skip
_OPENCV = "The run resized with OpenCV, and the release resizes with Pillow, which smooths a photo as it shrinks it."


def read(config: Mapping[str, Any]) -> Recorded:
    """Return the resize, the crop and the normalisation, as far as the config has them."""
    dataset = dataset_of(config, "val") or dataset_of(config, "test")
    steps = [step for step in dataset.get("pipeline") or config.get("test_pipeline") or () if isinstance(step, dict)]
    geometry = _geometry([step for step in steps if kind(step) not in _NO_GEOMETRY])
    return _colours(config, kind(dataset), steps).updated(geometry)


def dataset_of(config: Mapping[str, Any], split: str) -> dict[str, Any]:
    """Return the dataset of a split, from within any wrappers, or an empty dict."""
    data = config.get("data")  # mmcls has its datasets here
    found = config.get(f"{split}_dataloader") or (data.get(split) if isinstance(data, dict) else None)
    while isinstance(found, dict) and (inner := found.get("dataset") or next(iter(found.get("datasets", ())), None)):
        found = inner
    return found if isinstance(found, dict) else {}


def _colours(config: Mapping[str, Any], dataset: str, steps: list[Step]) -> Recorded:
    """Return the mean and the std, or an obstacle if the network gets its channels as blue, green, red."""
    model = config.get("model")
    preprocessor = (model.get("data_preprocessor") if isinstance(model, dict) else None) or config.get(
        "data_preprocessor"
    )
    by_kind = {kind(step): step for step in steps}
    loader = by_kind.get("LoadImageFromFile", {})
    stages: list[Step] = [{"to_rgb": True} | by_kind["Normalize"]] if "Normalize" in by_kind else []
    stages += [preprocessor] if isinstance(preprocessor, dict) else []
    if not stages and not (loader and kind(model) == "ImageClassifier"):
        return Recorded(None, {}, {})
    mean, std = [0.0], [1.0]  # Without a normalisation, the network gets the pixels from 0 to 255.
    if len(normalising := [stage for stage in stages if stage.get("mean") is not None]) > 1:
        return Recorded(None, {}, {}, obstacles=(Obstacle.in_pixels("two normalisations", "mean", "std"),))
    if normalising:
        mean, std = normalising[0]["mean"], normalising[0]["std"]
    record = Recorded(None, {}, {"mean": pixels.from_bytes(mean), "std": pixels.from_bytes(std)})
    swaps = sum(any(stage.get(key) for key in ("to_rgb", "bgr_to_rgb", "rgb_to_bgr")) for stage in stages)
    is_gray = loader.get("color_type") == "grayscale" or dataset.endswith("MNIST")
    # OpenCV decodes a file as BGR, whereas CIFAR's arrays are RGB from the start.
    starts_as_rgb = loader.get("channel_order") == "rgb" or (dataset.startswith("CIFAR") and not loader)
    if is_gray or starts_as_rgb != bool(swaps % 2):
        return record
    obstacle = Obstacle(
        f"The run was trained on BGR pixels (to_rgb={bool(swaps)}), and a release gets RGB ones.",
        "Reverse the input channels of the first convolution. Then, in the checkpoint's config, reverse the mean and"
        f" the std and set to_rgb={not swaps}.",
    )
    return record._replace(obstacles=(obstacle,))


def _geometry(steps: list[Step]) -> Recorded:
    """Return the record of a resize and an optional central crop. Any other steps are an obstacle."""
    if not steps:
        return Recorded(None, {}, {})
    resize, *rest = steps
    if found := _resized_and_cropped(resize, rest):
        notes = () if resize.get("backend") == "pillow" else (_OPENCV,)
        return Recorded(None, {}, found, notes=notes).updated(pixels.filtered(resize.get("interpolation", "bilinear")))
    nearest = ""
    if isinstance(size := resize.get("crop_size"), int) and (
        kind(resize) == "EfficientNetCenterCrop" or resize.get("efficientnet_style")
    ):
        nearest = f" (the nearest are {size} and {size / (size + resize.get('crop_padding', 32)):.4f})"
    what = " and ".join(_described(step) for step in steps)
    return Recorded(None, {}, {}, obstacles=(Obstacle.in_pixels(what, "input_size", "crop_pct", nearest=nearest),))


def _resized_and_cropped(resize: Step, rest: list[Step]) -> dict[str, Any] | None:
    """Return the entries for these steps, or None if timm's transform cannot do the same."""
    match _target(resize), rest:
        case [int(height), int(width)], []:
            return pixels.squashed(height, width)
        case target, [crop] if kind(crop) == "CenterCrop" and not crop.get("efficientnet_style"):
            match target, _pair(crop.get("crop_size")):
                case int(edge), [int(size), other] if other == size <= edge:
                    return pixels.cropped(edge, size)
                case [int(edge), width], [int(size), other] if other == size <= edge == width:
                    return pixels.cropped(edge, size, "squash")
    return None


def _target(resize: Step) -> Any:
    """Return the shortest edge that a step resizes to, or its [height, width], or None for any other step."""
    if kind(resize) == "ResizeEdge":
        return resize.get("scale") if resize.get("edge", "short") == "short" else None
    if kind(resize) != "Resize" or resize.get("keep_ratio"):
        return None
    if "size" not in resize:  # mmcv's step takes the width first, and that of mmcls the height.
        return _pair(resize.get("scale"))[::-1]
    size = _pair(resize["size"])
    if size[-1] == -1:
        return size[0] if resize.get("adaptive_side", "short") == "short" else None
    return size


def _pair(size: Any) -> list[Any]:
    return size if isinstance(size, list) and size else [size, size]


def _described(step: Step) -> str:
    """Return a step as its config spells it, without any steps that it holds."""
    simple = {key: value for key, value in step.items() if key != "type" and not isinstance(value, dict | list)}
    return f"{kind(step)}({', '.join(f'{key}={value!r}' for key, value in simple.items())})"

"""Chooses how Transformers.js runs a release, and writes the JavaScript for it.

The card shows this code and `scoring` runs it. It needs nothing but the release's ordinary files.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from pipeline.core import resources
from pipeline.core.errors import InputError
from pipeline.models.preprocessing import Preprocessing

type Dtype = Literal["q8", "fp16", "fp32"]
type Activation = Literal["softmax", "sigmoid", "embedding"]

# The file that Transformers.js loads for each `dtype`.
FILES: dict[Dtype, str] = {"q8": "onnx/model_quantized.onnx", "fp16": "onnx/model_fp16.onnx", "fp32": "onnx/model.onnx"}

# The model types that both of its pipelines have a class for. A test compares this with the installed library.
MODEL_TYPES = frozenset({
    "beit", "convnext", "convnextv2", "deit", "dinov2", "dinov2_with_registers", "efficientnet", "fastvit", "hiera",
    "ijepa", "mobilenet_v1", "mobilenet_v2", "mobilenet_v3", "mobilenet_v4", "mobilevit", "mobilevitv2", "pvt",
    "resnet", "segformer", "swin", "vit", "vit_msn",
})  # fmt: skip
# The processors that it reads as Transformers does, provided that their settings leave nothing to a default.
PROCESSORS = frozenset({"BitImageProcessor", "ConvNextImageProcessor", "DeiTImageProcessor", "ViTImageProcessor"})


@dataclass(frozen=True)
class Snippet:
    """A `Snippet` holds all that decides a release's JavaScript, except for the name of its repo."""

    steps: Preprocessing
    dtype: Dtype
    activation: Activation
    output: str  # the ONNX output that is read
    uses_pipeline: bool
    weights_file: str | None  # the file beside the ONNX file that holds large weights

    @classmethod
    def of(
        cls,
        config: Mapping[str, Any],
        processor: Mapping[str, Any] | None,
        steps: Preprocessing,
        dtype: Dtype,
        activation: Activation,
        *,
        output: str = "logits",
        files: Collection[str] = (),
    ) -> Self:
        """Return the snippet for a release with this `config.json` and this `preprocessor_config.json`, if it has one.

        `output` is the task's `output_name`, and `files` are the paths in the release.
        """
        require_supported(steps)
        has_classes = config.get("model_type") in MODEL_TYPES and _reads_alike(processor or {}, steps)
        weights = (f"{FILES[dtype]}{suffix}" for suffix in (".data", "_data"))
        return cls(
            steps=steps,
            dtype=dtype,
            activation=activation,
            output=output,
            uses_pipeline=has_classes and activation != "sigmoid",  # Its classification always applies softmax.
            weights_file=next((name for name in weights if name in files), None),
        )

    def code(self, repo: str) -> str:
        """Return the JavaScript that loads `repo`: a name on the Hub, a path, or a folder in the working directory."""
        loader = FileSystemLoader(resources.MODEL_CARDS)
        environment = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
        # Transformers.js would look a bare name up on the Hub.
        repo = repo if "/" in repo else f"./{repo}"
        return environment.get_template("web/snippet.js.j2").render(vars(self), repo=repo)


def require_supported(steps: Preprocessing) -> None:
    """Raise `InputError` unless the snippet can take these steps."""
    if steps.channels not in (1, 3):
        reason = f"it reads photos, and the model takes {steps.channels} channels"
    elif steps.mode == "border" or any(side < kept for side, kept in zip(steps.resize, steps.crop, strict=True)):
        reason = "the model's preprocessing pads photos"
    elif steps.mode == "center" and steps.resize[0] != steps.resize[1]:
        reason = "the model's preprocessing fits photos to an oblong"
    else:
        return
    raise InputError(
        f"There is no snippet for Transformers.js, because {reason}.",
        "Give --export onnx in place of --export web, and prepare the pixels in your own code.",
    )


def _reads_alike(processor: Mapping[str, Any], steps: Preprocessing) -> bool:
    """Return whether Transformers.js's processor crops and normalises a photo as Transformers' does.

    Its classes have none of the defaults of Transformers', and it takes a bare number as `size` for the longest edge.
    """
    kind, size = processor.get("image_processor_type"), processor.get("size")
    if kind not in PROCESSORS or not isinstance(size, dict) or steps.channels != 3 or steps.bgr:
        return False
    sides = {name for name, value in size.items() if value is not None}
    if kind == "ConvNextImageProcessor":
        is_framed = sides == {"shortest_edge"} and bool(processor.get("crop_pct"))
    else:
        is_framed = sides == ({"shortest_edge"} if steps.mode == "center" else {"height", "width"})
        is_framed &= not processor.get("crop_pct")
    return is_framed and all(processor.get(key) for key in ("do_normalize", "image_mean", "image_std"))

"""ncnn, the runtime for phones."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.recipe import Export
from pipeline.targets.base import ExportError, Forward, Target

PARAM, BIN = "ncnn/model.param", "ncnn/model.bin"
INPUT, OUTPUT = "in0", "out0"  # pnnx chooses these names.


class Ncnn(Target):
    """A `.param` and a `.bin` that take one image at a time."""

    name = title = runtime = extra = "ncnn"
    files = (PARAM, BIN)
    libraries = ("ncnn", "pnnx", "onnx", "onnxscript")
    place = 3
    # Transformers' Swins have too many axes for ncnn, and its EfficientNet has a huge pooling window.
    needs_timm_code = ("efficientnet", "swin", "swinv2")

    def adapted(self, module: Any) -> Any:
        from pipeline.targets.shared import four_axes

        four_axes.rewrite(module)
        return module

    def write(self, model: Any, pixels: Any, output_name: str, folder: Path) -> None:
        from pipeline.targets.shared import via_pnnx

        via_pnnx.convert(model, pixels, folder / PARAM)

    def storage(self, settings: Export) -> str:
        return settings.ncnn_storage

    def shrink(self, folder: Path, storage: str) -> None:
        from pipeline.formats.ncnn import model

        written = model.read(folder / PARAM)
        written.store_as("fp16")
        written.write(folder / PARAM)

    @contextmanager
    def opened(self, folder: Path) -> Iterator[Forward]:
        import numpy as np

        from pipeline.formats.ncnn import runtime

        def run(image: np.ndarray) -> np.ndarray:
            loaded.feed({INPUT: image})
            return loaded.values([OUTPUT])[OUTPUT]

        try:
            with runtime.started((folder / PARAM).read_text(encoding="utf-8"), folder / BIN) as loaded:
                yield lambda pixels: np.stack(list(map(run, pixels)))
        except runtime.RefusedError as error:
            raise ExportError(f"ncnn cannot run it: {error}") from error


TARGET = Ncnn()

"""ONNX with its weights stored in fp16, which halves the download. It computes in fp32."""

from pathlib import Path

from pipeline.recipe import Export
from pipeline.targets import onnx
from pipeline.targets.base import Budget


class OnnxFp16(onnx.Onnx):
    """The file that Transformers.js and Optimum look for under fp16."""

    name = "onnx-fp16"
    title = "ONNX Runtime, fp16"
    files = ("onnx/model_fp16.onnx",)
    place = 1
    based_on = "onnx"
    is_first_pass = False
    is_lossy = True

    def storage(self, settings: Export) -> str:
        return "fp16"

    def derive(self, base: Path, folder: Path, budget: Budget) -> str:
        from pipeline.targets.shared import half

        half.convert(base / onnx.FILE, folder / self.main_file)
        return "weights in fp16"


TARGET = OnnxFp16()

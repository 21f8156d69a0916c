"""ONNX in 8 bits, in the fastest form that a search finds within the budget."""

from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.recipe import Export
from pipeline.targets import onnx
from pipeline.targets.base import Budget

if TYPE_CHECKING:
    from pipeline.targets.shared.comparison import Agreement


class OnnxInt8(onnx.Onnx):
    """The file that Transformers.js loads in a browser by default."""

    name = "onnx-int8"
    title = "ONNX Runtime, int8"
    files: tuple[str, ...] = ("onnx/model_quantized.onnx",)
    precision = "int8"
    place = 2
    based_on = "onnx"
    is_first_pass = False
    is_lossy = needs_calibration = one_photo_at_a_time = True

    def storage(self, settings: Export) -> str:
        return "int8"

    def derive(self, base: Path, folder: Path, budget: Budget) -> str:
        from pipeline.targets.shared.quantising import search

        files, kind = (base / onnx.FILE, folder / self.main_file), budget.task.activation or "cosine"
        with onnx.runtime_errors():
            return search.search(*files, budget.calibration, kind, budget.max_drop, budget.scored_photos).method

    def tolerance(self, found: Agreement, storage: str) -> None:
        return None


TARGET = OnnxInt8()

"""Transformers.js, which runs the int8 ONNX file in a browser or under Node.js with its own preprocessing."""

import json
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.core.cache import Cache
from pipeline.core.errors import InputError
from pipeline.core.filenames import CONFIG, PROCESSOR
from pipeline.core.files import File
from pipeline.evaluation.records import Evaluated, Sample
from pipeline.models import preprocessing
from pipeline.models.records import Description, ModelFiles
from pipeline.targets.base import Budget, Known, Timed
from pipeline.targets.onnx_int8 import OnnxInt8
from pipeline.tasks.base import Task

if TYPE_CHECKING:
    from numpy import ndarray

    from pipeline.targets.shared.web.snippet import Snippet


class Web(OnnxInt8):
    """It adds no file. What it adds is the card's JavaScript, and the proof that this works."""

    name = "web"
    title = "Transformers.js"
    files = ()
    place = 4
    based_on = "onnx-int8"
    brings = ("onnx", "onnx-fp16", "onnx-int8")
    needs_calibration = False

    @property
    def main_file(self) -> str:
        return OnnxInt8.files[0]

    def require(self) -> None:
        from pipeline.targets.shared.web import installation

        super().require()
        installation.require_node()

    def require_suitable(self, source: Description) -> None:
        from pipeline.targets.shared.web import snippet

        snippet.require_supported(preprocessing.from_timm(source.blueprint.pretrained_cfg))

    def derive(self, base: Path, folder: Path, budget: Budget) -> str:
        return "the card's JavaScript under Node.js, on the int8 file"

    def runtime_version(self) -> str:
        from pipeline.targets.shared.web import installation

        return f"Transformers.js {installation.version()}"

    def snippet(self, config: File, processor: File, task: Task, files: Collection[str]) -> Snippet:
        """Return the JavaScript for a release with these files. The card shows the same one that is scored."""
        from pipeline.targets.shared.web.snippet import Snippet

        settings, pixels = (json.loads(file.path.read_bytes()) for file in (config, processor))
        if not (steps := preprocessing.read(pixels.get("pretrained_cfg") or pixels)):
            raise InputError("hubship has no JavaScript for this model's preprocessing.", "Leave --export web out.")
        activation = task.activation or "embedding"
        return Snippet.of(settings, pixels, steps, "q8", activation, output=task.output_name, files=files)

    def outputs(self, model: ModelFiles, task: Task, folder: Path, photos: Iterator[tuple[str, bytes]]) -> Timed:
        import numpy as np

        from pipeline.targets.shared.web import scoring

        graph = folder / self.main_file
        files = {path.relative_to(folder).as_posix(): path for path in graph.parent.glob(f"{graph.name}*")}
        files |= {name: model.files[name].path for name in (CONFIG, PROCESSOR)}
        with tempfile.TemporaryDirectory() as release:  # The library needs these files in one folder.
            for name, path in files.items():
                Path(release, name).parent.mkdir(exist_ok=True)
                Path(release, name).symlink_to(path.resolve())
            code = self.snippet(model.files[CONFIG], model.files[PROCESSOR], task, files)
            vectors, latency_ms, *_ = scoring.score(Path(release), code, photos)
        if not task.activation:
            return Timed(vectors, latency_ms)
        # The metrics take logits. fp32 rounds a sigmoid to 0 or 1 at these bounds.
        logits = np.log(vectors.clip(min=1e-38))
        return Timed(
            logits - np.log((1 - vectors).clip(min=3e-8)) if task.activation == "sigmoid" else logits, latency_ms
        )

    def score(
        self, work: Path, cache: Cache, model: ModelFiles, folder: Path, sample: Sample, known: Known
    ) -> Evaluated:
        from pipeline.evaluation import evaluator

        def run(task: Task, photos: Iterator[tuple[str, bytes]]) -> ndarray:
            return self.outputs(model, task, folder, photos).outputs

        return evaluator.score_from_files(work, cache, model, sample, self.name, self.precision, run)


TARGET = Web()

"""Writes a verified model for any target, and checks the written files in the target's runtime."""

import shutil
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline.core import machine_failures
from pipeline.core.cache import Cache
from pipeline.core.errors import CheckError, InputError
from pipeline.core.files import File
from pipeline.core.progress import counting
from pipeline.evaluation.photos import readers, selection
from pipeline.evaluation.pixels import decoding
from pipeline.evaluation.records import Sample
from pipeline.models import conversion, description, folders, probes
from pipeline.models.plain import PlainModel
from pipeline.models.records import Description, ModelFiles
from pipeline.recipe import Configure
from pipeline.targets.base import Budget, ExportError, Known, Target, explaining, hash_of
from pipeline.targets.records import ExportCheck, Exported
from pipeline.targets.shared import comparison, latency
from pipeline.targets.shared.comparison import Agreement, Case
from pipeline.targets.shared.quantising import estimate

_SYNTHETIC_SIZES = ((500, 375), (333, 500), (640, 480), (256, 256))
_KEPT_BYTES = 200_000_000


class Exporter:
    """Exports one model. It is loaded once, and its outputs are computed once, however many targets follow."""

    def __init__(
        self,
        source: Description,
        fetched: ModelFiles,
        verified: ModelFiles,
        sample: Sample | None,
        limit: int,
        cache: Cache,
        known: dict[str, Known],
    ) -> None:
        """Load the `verified` model. Exports are compared with it on up to `limit` photos of `sample`.

        Their outputs for those photos are added to `known`, under the target's name.
        """
        self._task, self._sample, self._limit, self._cache, self._known = source.task, sample, limit, cache, known
        self._fetched, self._verified = folders.of(fetched), folders.of(verified)
        self._model, self._transform = self._verified.load(), self._verified.transform()
        self._images = [self._transform(probes.image(*size)) for size in _SYNTHETIC_SIZES]
        self._synthetic_cases = list(comparison.computed_cases(self._model, self._images))
        self._kept: list[torch.Tensor] = []

    def export(self, target: Target, storage: str, work: Path) -> Exported:
        """Write the target's files into `work`, and return them with the result of their check."""
        found, sample = self._write(target, work), self._sample
        # Only a sound fp32 export goes on, so that no fault can hide in the tolerance of a smaller storage.
        if not _is_sound(target, found):
            sample, storage = None, "fp32"
        elif sample or storage != "fp32":
            if storage != "fp32":
                target.shrink(work, storage)
            found = self._compare_final_files(target, work)
        return self._record(target, work, work, found, storage, f"weights in {storage}", sample)

    def derive(
        self, target: Target, storage: str, work: Path, base: Exported, calibration: Sample | None, max_drop: float
    ) -> Exported:
        """Make a lossy export in `work` from one that has passed its check, and compare it on the photos."""
        assert self._sample
        photos = map(self._decoded, self._encoded(calibration, calibration.size)) if calibration else ()
        budget = Budget(self._task, max_drop, self._sample.size, [pixels.numpy() for pixels in photos])
        folder = work if target.files else base.folder
        (folder / target.main_file).parent.mkdir(exist_ok=True)
        with explaining(target):
            method = target.derive(base.folder, work, budget)
            timed = target.outputs(self._verified.model, self._task, folder, self._encoded(self._sample, self._limit))
        found = self._compare_outputs(timed.outputs) if timed else self._compare_final_files(target, folder)
        exported = self._record(target, work, folder, found, storage, method, self._sample, timed and timed.latency_ms)
        expected = estimate.expected_loss(self._task.activation or "cosine", *found.outputs)
        check = exported.check.model_copy(update={"drop": round(expected, 3)})
        return exported.model_copy(update={"check": check})

    def _record(
        self,
        target: Target,
        work: Path,
        folder: Path,
        found: Agreement,
        storage: str,
        method: str,
        sample: Sample | None,
        latency_ms: float | None = None,
    ) -> Exported:
        if latency_ms is None:
            with explaining(target), target.opened(folder) as forward:
                latency_ms = latency.median_ms(partial(forward, self._images[0][None].numpy()))
        tolerance = target.tolerance(found, storage)
        check = ExportCheck(
            format=target.name,
            ok=tolerance is None or found.max_diff <= tolerance,
            runtime=target.runtime_version(),
            storage=storage,
            dataset=sample.dataset.name if sample else None,
            images=found.images,
            max_diff=found.max_diff,
            tolerance=tolerance,
            changed=found.changed,
            file=target.main_file,
            bytes=sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()),
            method=method,
            latency_ms=round(latency_ms, 2),
        )
        written = (path for path in sorted(work.rglob("*")) if path.is_file())
        files = {path.relative_to(work).as_posix(): File.at(path) for path in written}
        return Exported(check=check, folder=folder, files=files)

    def _write(self, target: Target, work: Path) -> Agreement:
        """Write the first implementation that agrees on the synthetic images, or else the last one that runs."""
        found, problem = None, "timm has no counterpart to it, which this format needs"
        for module in map(target.adapted, self._implementations(target)):
            shutil.rmtree(work)
            for name in target.files:
                (work / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                with torch.no_grad():
                    target.write(PlainModel(module), torch.stack(self._images[:2]), self._task.output_name, work)
                found = self._compare(target, work, self._synthetic_cases)
            except (ExportError, RuntimeError) as error:
                machine_failures.raise_if_machine_failure(error)
                problem = str(error).partition("\n")[0][:300]
                continue
            if _is_sound(target, found):
                break
        if not found:
            raise CheckError(
                f"The model does not export to {target.name}: {problem}.",
                f"Nothing was published. Leave --export {target.name} out; docs/exports.md lists what exports.",
            )
        return found

    def _implementations(self, target: Target) -> Iterator[Any]:
        """Yield the network in the release's library and then in timm. Each is new, since exporting changes it."""
        if self._verified.config["model_type"] not in target.needs_timm_code:
            yield self._verified.load()
        if self._verified.format != "timm" and (in_timm := self._timm_equivalent()):
            yield in_timm

    def _timm_equivalent(self) -> Any:
        if self._fetched.format == "timm":
            return self._fetched.load()
        model = self._verified.model
        try:
            return conversion.load_in_timm(description.describe("it", model, Configure(format="timm")), model)
        except InputError as error:  # timm has no such network.
            machine_failures.raise_if_machine_failure(error)
            return None

    def _compare(self, target: Target, work: Path, cases: Iterable[Case]) -> Agreement:
        """Compare the files that are now in `work`. Their outputs replace those known of the target's earlier ones."""
        known = self._known[target.name] = {}

        def forward(pixels: np.ndarray) -> np.ndarray:
            outputs = known[hash_of(pixels)] = run(pixels)
            return outputs

        with target.opened_for_streams(work) as run:
            return comparison.compare(self._model, self._task, forward, cases)

    def _compare_final_files(self, target: Target, folder: Path) -> Agreement:
        with explaining(target):
            return self._compare(target, folder, self._final_cases(f"photos through {target.title}"))

    def _compare_outputs(self, outputs: np.ndarray) -> Agreement:
        """Compare what a runtime made of the encoded photos. A softmax has lost the level of its logits."""
        cases = list(self._final_cases("photos"))
        wanted = np.concatenate([case[1].numpy() for case in cases])
        if self._task.activation == "softmax" and outputs.shape == wanted.shape:
            outputs = outputs + (wanted - outputs).mean(1, keepdims=True)
        batches = np.split(outputs, np.cumsum([len(pixels) for pixels, _ in cases])[:-1])
        return comparison.agreement(self._model, self._task, zip(cases, batches, strict=True))

    def _final_cases(self, unit: str) -> Iterable[Case]:
        if not self._sample:
            return self._synthetic_cases
        return comparison.saved_cases(self._outputs_on_photos, self._compared_pixels(unit))

    @cached_property
    def _outputs_on_photos(self) -> File:
        def compute(work: Path) -> File:
            cases = comparison.computed_cases(self._model, self._compared_pixels("photos through PyTorch"))
            return comparison.save_outputs(cases, work / "outputs.npy")

        return self._cache.step("outputs", [self._verified.model, self._sample, self._limit], File, compute)

    def _compared_pixels(self, unit: str) -> Iterator[torch.Tensor]:
        """Yield the inputs on which the exports are compared. The first are kept, and so are decoded only once."""
        assert self._sample
        with counting(unit, min(self._limit, self._sample.size)) as advance:
            for number, photo in enumerate(self._encoded(self._sample, self._limit)):
                pixels = self._kept[number] if number < len(self._kept) else self._decoded(photo)
                if number == len(self._kept) and number * pixels.nbytes < _KEPT_BYTES:
                    self._kept.append(pixels)
                yield pixels
                advance(1)

    def _decoded(self, photo: tuple[str, bytes]) -> torch.Tensor:
        """Return the model's input for a photo's name and bytes."""
        return self._transform(decoding.decode(*photo))

    @staticmethod
    def _encoded(sample: Sample, limit: int) -> Iterator[tuple[str, bytes]]:
        """Yield the names and the bytes of up to `limit` photos, which are spread evenly over the sample."""
        every = selection.photos_of(sample)
        count = min(limit, len(every))
        photos = [every[n * len(every) // count] for n in range(count)]
        for photo, encoded in zip(photos, readers.read(sample.dataset, photos), strict=True):
            yield photo.id, decoding.content(photo.id, encoded)


def _is_sound(target: Target, found: Agreement) -> bool:
    tolerance = target.tolerance(found, "fp32")
    return tolerance is None or found.max_diff <= tolerance

"""Writes a verified model for any target, and checks the written files in the target's runtime."""

import shutil
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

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
from pipeline.models.records import Description, ModelFiles
from pipeline.recipe import Configure
from pipeline.targets.base import ExportError, Target
from pipeline.targets.records import ExportCheck, Exported
from pipeline.targets.shared import comparison
from pipeline.targets.shared.capture import PlainModel
from pipeline.targets.shared.comparison import Agreement, Case

_SYNTHETIC_SIZES = ((500, 375), (333, 500), (640, 480), (256, 256))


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
    ) -> None:
        """Load the `verified` model. Exports are compared with it on up to `limit` photos of `sample`."""
        self._task, self._sample, self._limit, self._cache = source.task, sample, limit, cache
        self._fetched, self._verified = folders.of(fetched), folders.of(verified)
        self._model, self._transform = self._verified.load(), self._verified.transform()
        self._images = [self._transform(probes.image(*size)) for size in _SYNTHETIC_SIZES]
        self._synthetic_cases = list(comparison.computed_cases(self._model, self._images))

    def export(self, target: Target, storage: str, work: Path) -> Exported:
        """Write the target's files into `work`, and return them with the result of their check."""
        found, sample = self._write(target, work), self._sample
        # Only a sound fp32 export goes on, so that no fault can hide in the tolerance of a smaller storage.
        if found.max_diff > target.tolerance(found, "fp32"):
            sample, storage = None, "fp32"
        elif sample or storage != "fp32":
            found = self._compare_final_files(target, storage, work)
        tolerance = target.tolerance(found, storage)
        check = ExportCheck(
            format=target.name,
            ok=found.max_diff <= tolerance,
            runtime=f"{target.runtime} {version(target.runtime)}",
            storage=storage,
            dataset=sample.dataset.name if sample else None,
            images=found.images,
            max_diff=found.max_diff,
            tolerance=tolerance,
            changed=found.changed,
        )
        written = (path for path in sorted(work.rglob("*")) if path.is_file())
        return Exported(check=check, files={path.relative_to(work).as_posix(): File.at(path) for path in written})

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
            if found.max_diff <= target.tolerance(found, "fp32"):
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
        with target.opened(work) as forward:
            return comparison.compare(self._model, self._task, forward, cases)

    def _compare_final_files(self, target: Target, storage: str, work: Path) -> Agreement:
        if storage != "fp32":
            target.shrink(work, storage)
        photos = self._photos(f"photos through {target.title}")
        cases = comparison.saved_cases(self._outputs_on_photos, photos) if self._sample else self._synthetic_cases
        try:
            return self._compare(target, work, cases)
        except ExportError as error:
            machine_failures.raise_if_machine_failure(error)
            raise CheckError(
                f"An export stopped working: {error}.", "Nothing was published. Free some memory."
            ) from error

    @cached_property
    def _outputs_on_photos(self) -> File:
        def compute(work: Path) -> File:
            cases = comparison.computed_cases(self._model, self._photos("photos through PyTorch"))
            return comparison.save_outputs(cases, work / "outputs.npy")

        return self._cache.step("outputs", [self._verified.model, self._sample, self._limit], File, compute)

    def _photos(self, unit: str) -> Iterator[torch.Tensor]:
        """Yield the model's input for photos that are spread evenly over the sample."""
        assert self._sample
        every = selection.photos_of(self._sample)
        count = min(self._limit, len(every))
        photos = [every[n * len(every) // count] for n in range(count)]
        with counting(unit, count) as advance:
            for photo, encoded in zip(photos, readers.read(self._sample.dataset, photos), strict=True):
                yield self._transform(decoding.decode(photo.id, decoding.content(photo.id, encoded)))
                advance(1)

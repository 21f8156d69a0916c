"""A `torch.nn.Module` of the calling program, which `pipeline.run` has captured in a temporary file."""

from pathlib import Path

from pipeline.checks.records import VerificationError, Verified
from pipeline.models.records import ModelFiles
from pipeline.recipe import Configure, Recipe
from pipeline.recipe.values import GivenLabels
from pipeline.sources.kinds.base import SourceKind
from pipeline.sources.records import Origin
from pipeline.sources.source import ModelSource, Source

SUFFIX = ".hubship-module"


class ModuleSource(ModelSource):
    """A model folder whose release must also equal what the user's module and transform computed."""

    def verify(self, fetched: ModelFiles, released: ModelFiles, device: str) -> Verified:
        from safetensors.torch import load_file

        from pipeline.checks import observed
        from pipeline.sources.live import importing

        subject, path = self.subject(fetched, released, device), self.beside[importing.OBSERVED].path
        verified = observed.confirm(self.check(subject), subject, load_file(path), importing.about(path)["edge"])
        if not all(check.ok for check in verified.checks):
            raise VerificationError(
                verified,
                f"If the outputs differ, the module is not timm's {self.blueprint.architecture} alone: give arch= or "
                "model_arg=, and move any softmax or normalisation out of its forward pass. If the pixels differ, the "
                "transform does more than resize, crop and normalise.",
            )
        return verified


class Module(SourceKind):
    """Its tensors are imported as those of a checkpoint are."""

    name = "module"
    title = "PyTorch module"
    suffixes = (SUFFIX,)
    record = ModuleSource
    chooses_weights = exists_only_in_python = True

    def materialise(self, work: Path, origin: Origin, path: Path, recipe: Recipe) -> Origin:
        from pipeline.sources.live import importing

        return importing.import_module(work, origin, path, recipe.configure)

    def describe(self, origin: Origin, model: ModelFiles, settings: Configure, given: GivenLabels) -> Source:
        return ModuleSource(**dict(super().describe(origin, model, settings, given)))


KIND = Module()

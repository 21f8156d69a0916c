"""A source kind for tests: a ResNet-18 backbone whose tensors NumPy saved."""

from pipeline.sources.kinds.base import SourceKind
from pipeline.sources.records import InputFile


class Npz(SourceKind):
    name = "npz"
    title = "NumPy archive"
    suffixes = (".npz",)

    def state_dict(self, path):
        import numpy as np
        import torch

        return {key: torch.from_numpy(array) for key, array in np.load(path).items()}, []

    def materialise(self, work, origin, path, recipe):
        from pipeline.models import timm_writer
        from pipeline.models.folders.timm_format import blueprint_of_tag
        from pipeline.sources.adapting import with_classes

        blueprint = with_classes(blueprint_of_tag("resnet18.a1_in1k"), 0)
        local = timm_writer.write(work, blueprint, [], self.state_dict(path)[0])
        return origin.model_copy(update={"local": local, "inputs": (InputFile.at(path),)})


KIND = Npz()

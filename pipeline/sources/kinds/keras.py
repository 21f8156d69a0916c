"""A file that Keras saved."""

from pathlib import Path
from typing import Any

from pipeline.recipe import Recipe
from pipeline.sources.kinds.base import SourceKind
from pipeline.sources.records import Inspection, Origin


class Keras(SourceKind):
    """Any such file can be inspected and collected, and one that holds a Darknet-53 can be released."""

    name = "keras"
    title = "Keras file"
    suffixes = (".weights.h5", ".h5", ".hdf5", ".keras")
    libraries = ("h5py",)

    def recognises(self, path: Path) -> bool:
        if not path.is_file():
            return super().recognises(path)
        with path.open("rb") as stream:
            return stream.read(4) == b"\x89HDF" or super().recognises(path)

    def materialise(self, work: Path, origin: Origin, path: Path, recipe: Recipe) -> Origin:
        from pipeline.sources import keras_model

        return keras_model.import_darknet(work, origin, path, recipe.configure)

    def inspect(self, path: Path) -> Inspection:
        from pipeline.formats.keras import file, report

        with file.opened(path) as keras:
            return Inspection(kind=self.name, path=path, keras=report.describe(keras))

    def state_dict(self, path: Path) -> tuple[dict[str, Any], list[str]]:
        from pipeline.training import keras_state

        return keras_state.read(path)


KIND = Keras()

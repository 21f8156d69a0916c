"""A model that timm or Transformers loads as it is: a timm name, a Hub repo, or a folder."""

from pathlib import Path

from pipeline.core.cache import Cache
from pipeline.core.filenames import WEIGHTS
from pipeline.sources.kinds import run
from pipeline.sources.kinds.base import BlendInput, SourceKind
from pipeline.sources.records import Inspection, Origin


class Model(SourceKind):
    """The kind of whatever no other kind recognises. It is a model folder already, so nothing is materialised."""

    name = "model"
    title = "release"
    rank = 0
    blend_suffixes = ()  # A blend is a folder of any name.

    def recognises(self, path: Path) -> bool:
        return True

    def locate(self, typed: str, cache: Cache) -> Origin:
        from pipeline.sources import addresses

        return addresses.origin_of_model(typed, cache)

    def weights_file(self, path: Path) -> Path:
        return path / WEIGHTS

    def inspect(self, path: Path) -> Inspection:
        return run.KIND.inspect(path)

    def blend_input(self, typed: str) -> BlendInput:
        from pipeline.sources import fetching

        return BlendInput(self, Path(typed).expanduser(), fetching.pin(self.locate(typed, Cache()), None))

    def blend(self, a: BlendInput, b: BlendInput, alpha: float, out: Path) -> list[str]:
        from pipeline.sources.blending import models

        first, second = filter(None, (a.files, b.files))
        models.blend(first, second, alpha, out)
        return []


KIND = Model()

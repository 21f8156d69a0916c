"""Defines a source kind: how every command recognises, inspects and imports one sort of file or folder."""

from pathlib import Path
from typing import Any, NamedTuple

from pipeline.core.cache import Cache
from pipeline.models.records import ModelFiles
from pipeline.recipe import Configure, Recipe
from pipeline.recipe.values import NO_LABELS, GivenLabels
from pipeline.sources.records import PLACEHOLDERS, Inspection, Origin
from pipeline.sources.source import ModelSource, Source


class BlendInput(NamedTuple):
    """One of the two models that `blend` was given."""

    kind: SourceKind
    path: Path
    origin: Origin
    files: ModelFiles | None = None  # set for a model folder, once it is downloaded

    @property
    def is_model_folder(self) -> bool:
        """Whether it is a timm name, a Hub repo or a model's folder, and not a single file."""
        return bool(self.origin.is_tag or self.origin.repo or self.origin.local)


class SourceKind:
    """The defaults suit a single file that `materialise` turns into a model folder."""

    name: str  # the module's name, and that of the extra which installs its `libraries`
    title: str  # what messages and the card call it
    suffixes: tuple[str, ...] = ()
    rank = 2  # Where several kinds recognise a path, the highest rank wins.
    libraries: tuple[str, ...] = ()
    record: type[Source] = ModelSource  # what `describe` returns
    chooses_weights = False  # whether --arch, --weights and --metric apply
    is_converted = True  # If it is not, its files are released as they are, and no option changes them.
    exists_only_in_python = False  # If so, no command can build its release again.
    blend_suffixes: tuple[str, ...] | None = None  # what a blend's --out may end in; None if it cannot be blended

    def recognises(self, path: Path) -> bool:
        """Return whether the path, which may not exist, is of this kind."""
        return path.name.lower().endswith(self.suffixes) and not path.is_dir()

    def locate(self, typed: str, cache: Cache) -> Origin:
        """Return where the source is that the user typed. This makes no request."""
        from pipeline.sources import addresses

        return addresses.origin_of(typed).model_copy(update={"kind": self.name})

    def weights_file(self, path: Path) -> Path:
        """Return the file that holds the weights of the source at `path`."""
        return path

    def files_read(self, path: Path) -> list[Path]:
        """Return the files that `materialise` reads. Its cached result holds for as long as their hashes do."""
        return [path]

    def surroundings(self, origin: Origin, path: Path) -> object:
        """Return whatever else the result of `materialise` depends on, for its cache key."""
        return None

    def materialise(self, work: Path, origin: Origin, path: Path, recipe: Recipe) -> Origin:
        """Write the source at `path` as a model folder into `work`, and return the origin with that as `local`.

        The stages take the folder as their reference, so this must prove whatever it changes.
        """
        raise NotImplementedError

    def describe(self, origin: Origin, model: ModelFiles, settings: Configure, given: GivenLabels) -> Source:
        """Read the settings of the materialised source. `given` is what `--labels` stands for."""
        from pipeline.models import description

        found = description.describe(
            origin.id, model, settings, given, is_classifier=bool(origin.training or origin.untrained or origin.inputs)
        )
        if found.labels.placeholders and given != NO_LABELS:
            origin = origin.model_copy(update={"notes": (*origin.notes, PLACEHOLDERS)})
        return ModelSource(**dict(origin), **dict(found))

    def inspect(self, path: Path) -> Inspection:
        """Return what `inspect` shows of the path."""
        return Inspection(kind=self.name, path=path)

    def state_dict(self, path: Path) -> tuple[dict[str, Any], list[str]] | None:
        """Return the tensors that `collect` writes in place of a file that PyTorch cannot read, and notes on them."""
        return None

    def blend_input(self, typed: str) -> BlendInput:
        """Return what the user typed as a parent of a blend."""
        path = Path(typed).expanduser()
        return BlendInput(self, path, Origin(id=path.name))

    def blend(self, a: BlendInput, b: BlendInput, alpha: float, out: Path) -> list[str]:
        """Write `alpha * a + (1 - alpha) * b` to `out`, and return notes for the user."""
        raise NotImplementedError

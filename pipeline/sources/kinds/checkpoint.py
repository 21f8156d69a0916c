"""One file of weights that a training script saved."""

from pathlib import Path

from pipeline.core.files import File
from pipeline.recipe import Recipe
from pipeline.sources import trainer_model
from pipeline.sources.kinds.base import BlendInput, SourceKind
from pipeline.sources.records import Inspection, Origin
from pipeline.training import run_folder
from pipeline.training.run_folder import Run


class Checkpoint(SourceKind):
    """The kind of any file that no more specific kind recognises, since checkpoints have all sorts of names."""

    name = "checkpoint"
    title = "checkpoint"
    suffixes: tuple[str, ...] = run_folder.CHECKPOINT_SUFFIXES
    rank = 1
    chooses_weights = True
    blend_suffixes: tuple[str, ...] | None = (".pth", ".pt", ".safetensors")

    def recognises(self, path: Path) -> bool:
        return path.is_file() or super().recognises(path)

    def surroundings(self, origin: Origin, path: Path) -> object:
        run = _run_around(origin, path)
        steps = [run_folder.step_in_name(path, unit) for unit in ("epoch", "iter")]  # Its folder's name may hold them.
        processors = trainer_model.saved_beside(run.folder, *trainer_model.PROCESSOR_FILES) if run else []
        return [run.stamp(with_checkpoints=path.is_dir()) if run else None, steps, list(map(File.at, processors))]

    def materialise(self, work: Path, origin: Origin, path: Path, recipe: Recipe) -> Origin:
        from pipeline.sources import importing

        return importing.import_checkpoint(work, origin, path, _run_around(origin, path), recipe)

    def inspect(self, path: Path) -> Inspection:
        """Show the file as a checkpoint if its name or its first bytes are those of one, and otherwise as a log."""
        with path.open("rb") as stream:
            start = stream.read(9)
        # It may be a zip, a pickle, or safetensors, whose header's length has zeros that no text has.
        if run_folder.is_checkpoint(path.name) or start.startswith((b"PK", b"\x80")) or start.endswith(b"\0\0{"):
            from pipeline.training import checkpoint

            return Inspection(kind=self.name, path=path, checkpoint=checkpoint.read(path).report())
        return Inspection(kind="log", path=path, log=run_folder.log_at(path))

    def blend(self, a: BlendInput, b: BlendInput, alpha: float, out: Path) -> list[str]:
        from pipeline.sources.blending import checkpoints

        return checkpoints.blend(a.path, b.path, alpha, out)


def _run_around(origin: Origin, path: Path) -> Run | None:
    """Return the run that the path belongs to. A download has none, since its neighbours are other downloads."""
    return None if origin.repo or origin.url else Run.around(path)


KIND = Checkpoint()

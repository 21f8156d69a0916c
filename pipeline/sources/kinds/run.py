"""The folder of a training run, which stands for its best checkpoint."""

from pathlib import Path

from pipeline.core.errors import InputError
from pipeline.sources.kinds.checkpoint import Checkpoint
from pipeline.sources.records import Inspection, SavedCheckpoint
from pipeline.training import run_folder
from pipeline.training.run_folder import Run


class TrainingRun(Checkpoint):
    """It is imported as a checkpoint is, once its log has decided which one."""

    name = "run"
    title = "run"
    suffixes = ()
    blend_suffixes = None

    def recognises(self, path: Path) -> bool:
        return run_folder.is_run(path)

    def files_read(self, path: Path) -> list[Path]:
        return []  # A run can be too large to hash, so `surroundings` has a stamp of its files instead.

    def inspect(self, path: Path) -> Inspection:
        """Show the run's log, and each checkpoint's step and whether it is the best."""
        run = Run.around(path)
        if not (run.log or run.checkpoints):
            raise InputError(f"{path} holds no log of a known dialect, and no checkpoint.", "Give a run's folder.")
        if not run.checkpoints:
            return Inspection(kind=self.name, path=path, log=run.log)
        from pipeline.training.choice import Chooser

        chooser = Chooser(run, run.checkpoints)
        best = list(filter(None, (chooser.best("raw"), chooser.best("ema"))))
        saved = []
        for file, step in chooser.steps.items():
            best_of = [pick.weights for pick in best if pick.path == file]
            saved.append(SavedCheckpoint(name=file.relative_to(path).as_posix(), step=step, best_of=best_of))
        notes = [note for pick in best for note in pick.notes]
        return Inspection(kind=self.name, path=path, log=chooser.log, checkpoints=saved, notes=notes)


KIND = TrainingRun()

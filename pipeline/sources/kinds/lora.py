"""A LoRA adapter that peft saved, or a run of Transformers' `Trainer` whose checkpoints are such adapters."""

from functools import partial
from pathlib import Path

from pipeline.core.files import File
from pipeline.recipe import Recipe
from pipeline.sources import adapters, trainer_model
from pipeline.sources.kinds import checkpoint, run
from pipeline.sources.records import Inspection, Origin
from pipeline.training.run_folder import Run


class Lora(checkpoint.Checkpoint):
    """Its checkpoint is chosen as any run's is, and is then merged into the base that it names."""

    name = "lora"
    title = "LoRA adapter"
    suffixes = ()
    rank = 3
    libraries = ("peft",)

    def recognises(self, path: Path) -> bool:
        return bool(adapters.folders_in(path))

    def files_read(self, path: Path) -> list[Path]:
        return [] if path.is_dir() else [path]

    def surroundings(self, origin: Origin, path: Path) -> object:
        adapters.download_settings(origin, path)
        places = adapters.folders_in(path)
        beside = [File.at(file) for place in places for file in trainer_model.saved_beside(place, *adapters.BESIDE)]
        # A run's checkpoints nearly always share their base, which is then pinned or hashed only once.
        by_base = {repr([s.get("base_model_name_or_path"), s.get("revision")]): place for place, s in _settings(places)}
        bases = [adapters.base_of(place, is_download=bool(origin.repo)) for place in by_base.values()]
        return [super().surroundings(origin, path), beside, bases]

    def materialise(self, work: Path, origin: Origin, path: Path, recipe: Recipe) -> Origin:
        from pipeline.sources import importing, lora_model

        write = partial(lora_model.write, is_download=bool(origin.repo))
        parent_run = None if origin.repo else Run.around(path)
        merged = importing.import_checkpoint(work, origin, path, parent_run, recipe, write)
        return merged.model_copy(update={"adapted": True})

    def inspect(self, path: Path) -> Inspection:
        return (run.KIND if path.is_dir() else checkpoint.KIND).inspect(path)


def _settings(places: list[Path]) -> list[tuple[Path, dict[str, object]]]:
    return [(place, adapters.settings_of(place)) for place in places]


KIND = Lora()

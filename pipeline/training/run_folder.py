"""A run's folder: its logs, its config, and which checkpoint belongs to which step."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import yaml

from pipeline.core import stamps
from pipeline.core.errors import InputError
from pipeline.core.filenames import CONFIG
from pipeline.training import logs
from pipeline.training.history import History, credit_ema
from pipeline.training.records import Log

CHECKPOINT_SUFFIXES = (".pth", ".pt", ".pth.tar", ".pt.tar", ".ckpt", ".safetensors", ".bin")
SETTINGS = "args.yaml args.json hparams.yaml config.json config.yaml"
MAX_CONFIG_BYTES = 1_000_000

_TRAINER_STATES = "trainer_state.json* checkpoint-*/trainer_state.json"
# A run often holds one history in several forms. The first kind that has any training is used.
_LOGS = (
    "summary.csv*", "log_rank0.txt*", "log.txt*", _TRAINER_STATES,
    "*.log *.log.gz [0-9]*/*.log [0-9]*/*.log.gz", "*.log.json*",
    "[0-9]*/vis_data/scalars.json* vis_data/scalars.json*",
)  # fmt: skip
_RENAMED_LOGS = "*.txt *.txt.gz *.csv *.json *.json.gz *.jsonl *.out"
_CONFIGS = "*.yaml *.yml *.py config.json args.json hparams.json preprocessor_config.json"
_SUBFOLDERS = ("checkpoints", "checkpoint-*", "best_*", "last", "last_*")  # that hold checkpoints
_IN_A_FOLDER = re.compile(r"model\.safetensors|pytorch_model\.bin")
_STEP = re.compile(r"(?:(epoch)|(iter))[_=-]?([0-9]+)|checkpoint[_-]?([0-9]+)")


def is_checkpoint(name: str) -> bool:
    return name.lower().endswith(CHECKPOINT_SUFFIXES)


def is_run(folder: Path) -> bool:
    """As opposed to a model that Transformers or timm saved. The Trainer's folder can be both."""
    if not folder.is_dir():
        return False
    if {"model_type", "architecture", "pretrained_cfg"} & _config_keys(folder):
        return bool(Run(folder).files(_TRAINER_STATES))
    return bool(Run(folder).checkpoints) or Run(folder).has_log()


def is_transformers(checkpoint: Path) -> bool:
    """Whether it is the weights of a Transformers model, whose config lies beside it."""
    keys = _config_keys(checkpoint.parent) if _IN_A_FOLDER.fullmatch(checkpoint.name) else set()
    return "model_type" in keys and "pretrained_cfg" not in keys


def _config_keys(folder: Path) -> set[str]:
    with suppress(OSError, ValueError, TypeError):  # Swin's is YAML
        return set(json.loads((folder / CONFIG).read_bytes()))
    return set()


def step_in_name(path: Path, unit: str) -> int | None:
    """The Trainer names the folder, and all others the file."""
    numbered = _IN_A_FOLDER.fullmatch(path.name) and re.fullmatch(
        r"(checkpoint-|(best|last)_\w+_)\d+", path.parent.name
    )
    name = path.parent.name if numbered else path.name
    for epoch, iteration, number, bare in _STEP.findall(name):
        if bare or (epoch or iteration) == unit:
            return int(number or bare)
    return None


@dataclass(frozen=True)
class Run:
    folder: Path
    log_patterns: tuple[str, ...] = (*_LOGS, _RENAMED_LOGS)

    @classmethod
    def around(cls, path: Path) -> Self:
        """A single file may lie among anything, so beside it only a log of a usual name counts."""
        return cls(path) if path.is_dir() else cls(path.parent, _LOGS)

    def has_log(self) -> bool:
        return bool(self.files(*_LOGS))

    def files(self, *patterns: str) -> list[Path]:
        """With numbers in their natural order, which is that of time."""
        found = {path for glob in " ".join(patterns).split() for path in self.folder.glob(glob) if path.is_file()}
        return sorted(found, key=lambda path: re.sub(r"[0-9]+", lambda n: n[0].zfill(20), str(path)))

    @cached_property
    def checkpoints(self) -> list[Path]:
        """Without timm's recovery files, which are from within an epoch."""
        found = self.files("*", *(f"{folder}/*" for folder in _SUBFOLDERS))
        skipped = r"recovery|tmp|\.|training_args|optimizer|scheduler|scaler|rng_state"
        return [path for path in found if is_checkpoint(path.name) and not re.match(skipped, path.name)]

    @cached_property
    def configs(self) -> list[Path]:
        return self.files(_CONFIGS)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """timm's `args.yaml`, Lightning's `hparams.yaml`, or Swin's `config.json`, which is YAML too."""
        found: dict[str, Any] = {}
        for path in self.files(SETTINGS):
            try:
                if path.stat().st_size > MAX_CONFIG_BYTES:
                    raise ValueError("it is too large")
                document = yaml.load(path.read_bytes(), _TaglessLoader)
            except (yaml.YAMLError, ValueError, RecursionError) as error:
                raise InputError(f"Cannot read {path}: {error}", "Correct it, or move it out of the run.") from error
            found |= document if isinstance(document, dict) else {}
        return found

    @cached_property
    def _read(self) -> tuple[list[Path], History | None]:
        only_tests: tuple[list[Path], History | None] = [], None
        for patterns in self.log_patterns:
            paths, whole = [], None
            for path, history in _histories(self.files(patterns)):
                paths.append(path)
                if whole:
                    whole.follow_with(history)
                whole = whole or history
            if whole and whole.last is not None:
                return paths, whole
            only_tests = only_tests if only_tests[1] else (paths, whole)
        return only_tests

    @property
    def logs(self) -> list[Path]:
        return self._read[0]

    @cached_property
    def log(self) -> Log | None:
        if not (history := self._read[1]):
            return None
        log = history.finish()
        return credit_ema(log, self.settings) if log.dialect == "timm" and self.settings.get("model_ema") else log

    def stamp(self, *, with_checkpoints: bool) -> tuple[list[str], str]:
        """Return the names and the stamp of the files that matter. A run can be too large to read for each release."""
        paths = self.files(*self.log_patterns, _CONFIGS, *(f"{folder}/*.json" for folder in _SUBFOLDERS))
        paths += self.checkpoints if with_checkpoints else []
        return [path.relative_to(self.folder).as_posix() for path in paths], stamps.of(paths)


def log_at(path: Path) -> Log:
    """Of a file or a folder. A file is read with what its folder says about it."""
    if not path.is_dir():
        if path.name == "summary.csv" and (run := Run(path.parent)).logs == [path] and run.log:
            return run.log
        return logs.read(path).finish()
    if not (found := Run(path).log):
        raise InputError(f"{path} holds no log of a known dialect.", "Give the log's file, to see what is wrong.")
    return found


def _histories(paths: list[Path]) -> Iterator[tuple[Path, History]]:
    for path in paths:
        with suppress(logs.UnknownLogError):
            yield path, logs.read(path)


class _TaglessLoader(yaml.SafeLoader):
    """Builds no Python object: one that is written as a list, such as a tuple, is that list, and any other None."""

    def construct_undefined(self, node: yaml.Node) -> Any:
        return self.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else None


_TaglessLoader.add_constructor(None, _TaglessLoader.construct_undefined)

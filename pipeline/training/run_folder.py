"""Find the logs, configs and checkpoints in a training run's folder."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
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
# Here and below, one string can hold several globs, separated by spaces.
SETTINGS = "args.yaml args.json hparams.yaml config.json config.yaml"
MAX_CONFIG_BYTES = 1_000_000

_TRAINER_STATES = "trainer_state.json* checkpoint-*/trainer_state.json"
# A run often logs the same history in several formats. The first of these that records any training is used.
_LOGS = (
    "summary.csv*", "metrics.csv*", "results.csv*", "log_rank0.txt*", "log.txt*", _TRAINER_STATES,
    "*.log *.log.gz [0-9]*/*.log [0-9]*/*.log.gz", "*.log.json*",
    "[0-9]*/vis_data/scalars.json* vis_data/scalars.json*",
)  # fmt: skip
_RENAMED_LOGS = "*.txt *.txt.gz *.csv *.json *.json.gz *.jsonl *.out"
_CONFIGS = "*.yaml *.yml *.py config.json args.json hparams.json preprocessor_config.json"
_LIGHTNING = ("hparams.yaml", "metrics.csv*")  # Lightning keeps these one folder above its checkpoints.
_SUBFOLDERS = ("checkpoints", "checkpoint-*", "best_*", "last", "last_*")  # these may hold checkpoints
_TRANSFORMERS_WEIGHTS = re.compile(r"(adapter_)?model\.safetensors|pytorch_model\.bin")
_STEP = re.compile(r"(?:(epoch)|(iter))[_=-]?([0-9]+)|checkpoint[_-]?([0-9]+)")


def is_checkpoint(name: str) -> bool:
    """Return whether a file name has a checkpoint's suffix."""
    return name.lower().endswith(CHECKPOINT_SUFFIXES)


def is_run(folder: Path) -> bool:
    """Return whether a folder is a training run, as opposed to a model that Transformers or timm saved.

    The Trainer's output folder can be both, and then counts as a run.
    """
    if not folder.is_dir():
        return False
    if {"model_type", "architecture", "pretrained_cfg"} & _config_keys(folder):
        return bool(Run(folder).files(_TRAINER_STATES))
    return bool(Run(folder).checkpoints) or Run(folder).has_log() or bool(_lightning_runs_near(folder))


def _lightning_runs_near(folder: Path) -> list[Path]:
    """Return the Lightning runs that a folder stands just above or just below, if it is no run itself."""
    if Run(folder).has_log():
        return []
    if not Run(folder).checkpoints:
        return list(dict.fromkeys(path.parent for path in Run(folder).files(*(f"version_*/{n}" for n in _LIGHTNING))))
    above = folder.resolve().parent
    is_within = folder.resolve().name == "checkpoints" and Run(folder).files("*.ckpt") and Run(above).has_log()
    return [above] if is_within else []


def is_transformers(checkpoint: Path) -> bool:
    """Return whether a file holds the weights of a Transformers model, whose config lies beside it."""
    keys = _config_keys(checkpoint.parent) if _TRANSFORMERS_WEIGHTS.fullmatch(checkpoint.name) else set()
    return "model_type" in keys and "pretrained_cfg" not in keys


def _config_keys(folder: Path) -> set[str]:
    """Return the keys of the folder's `config.json`, or none if that is missing or is not JSON."""
    with suppress(OSError, ValueError, TypeError):  # Swin's config.json holds YAML
        return set(json.loads((folder / CONFIG).read_bytes()))
    return set()


def step_in_name(path: Path, unit: str) -> int | None:
    """Return the epoch or iteration (`unit`) that a checkpoint's name states, or None.

    The Trainer puts the number in the folder's name, and all other scripts in the file's.
    """
    in_numbered_folder = re.fullmatch(r"(checkpoint-|(best|last)_\w+_)\d+", path.parent.name)
    name = path.parent.name if in_numbered_folder and _TRANSFORMERS_WEIGHTS.fullmatch(path.name) else path.name
    for epoch, iteration, number, bare in _STEP.findall(name):
        if bare or (epoch or iteration) == unit:
            return int(number or bare)
    return None


@dataclass(frozen=True)
class Run:
    """A run is a training script's output folder. Its files are read on first use."""

    folder: Path
    log_patterns: tuple[str, ...] = (*_LOGS, _RENAMED_LOGS)

    @classmethod
    def around(cls, path: Path) -> Self:
        """Return the run that a folder is, or that a file lies in.

        A single file may lie among unrelated ones, so beside it only logs with a standard name count.
        """
        if path.is_dir():
            if runs := _lightning_runs_near(path):
                raise InputError(
                    f"{path} is not the folder of one Lightning run, which holds both its log and its checkpoints.",
                    f"Give {' or '.join(map(str, runs[-5:]))}.",
                )
            return cls(path)
        above = cls(path.parent.parent, _LOGS)
        is_lightnings = path.parent.name == "checkpoints" and path.suffix.lower() == ".ckpt"
        return above if is_lightnings and above.files(*_LIGHTNING) else cls(path.parent, _LOGS)

    def has_log(self) -> bool:
        """Return whether the folder has a file with a standard log name."""
        return bool(self.files(*_LOGS))

    def files(self, *patterns: str) -> list[Path]:
        """Return the files that match these globs, with numbers sorted by value so that the order is chronological."""
        found = {path for glob in " ".join(patterns).split() for path in self.folder.glob(glob) if path.is_file()}
        return sorted(found, key=lambda path: re.sub(r"[0-9]+", lambda n: n[0].zfill(20), str(path)))

    @cached_property
    def checkpoints(self) -> list[Path]:
        """Return the checkpoint files, without timm's recovery files, which are saved in the middle of an epoch.

        Temporary and hidden files, and the Trainer's other state files, are left out too.
        """
        found = self.files("*", *(f"{folder}/*" for folder in _SUBFOLDERS))
        skipped = r"recovery|tmp|\.|training_args|optimizer|scheduler|scaler|rng_state"
        return [path for path in found if is_checkpoint(path.name) and not re.match(skipped, path.name)]

    @cached_property
    def configs(self) -> list[Path]:
        """Return the files that may hold the run's configuration."""
        return self.files(_CONFIGS)

    @cached_property
    def settings_by_file(self) -> dict[Path, dict[str, Any]]:
        """Return the settings in each file of `SETTINGS`, in that order. They need not be about a given checkpoint.

        All are parsed as YAML, which is what Swin's `config.json` really holds.
        """
        found = {}
        for path in (path for name in SETTINGS.split() for path in self.files(name)):
            try:
                if path.stat().st_size > MAX_CONFIG_BYTES:
                    raise ValueError("it is too large")
                document = yaml.load(path.read_bytes(), _TaglessLoader)
            except (yaml.YAMLError, ValueError, RecursionError) as error:
                raise InputError(f"Cannot read {path}: {error}", "Correct it, or move it out of the run.") from error
            found[path] = document if isinstance(document, dict) else {}
        return found

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Return the settings with which the log was written, such as timm's `args.yaml`.

        They are those of the first file that has any, since the later names are used by all sorts of programs.
        """
        return next(filter(None, self.settings_by_file.values()), {})

    @cached_property
    def _paths_and_history(self) -> tuple[list[Path], History | None]:
        """Return the first group of log files that records training, or else the first that records a test."""
        only_tests: tuple[list[Path], History | None] = [], None
        for patterns in self.log_patterns:
            paths, joined = _join_logs(self.files(patterns))
            if joined and joined.last is not None:
                return paths, joined
            if not only_tests[1]:
                only_tests = paths, joined
        return only_tests

    @property
    def logs(self) -> list[Path]:
        """Return the files that `log` is read from."""
        return self._paths_and_history[0]

    @cached_property
    def log(self) -> Log | None:
        """Return the run's log, joined across resumes, or None if it has none."""
        if not (history := self._paths_and_history[1]):
            return None
        log = history.to_log()
        return credit_ema(log, self.settings) if log.dialect == "timm" and self.settings.get("model_ema") else log

    def stamp(self, *, with_checkpoints: bool) -> tuple[list[str], str]:
        """Return the names of the files that affect a release, and a stamp that changes when one of them does.

        The files are not read, since a run can be too large to hash for each release.
        """
        paths = self.files(*self.log_patterns, _CONFIGS, *(f"{folder}/*.json" for folder in _SUBFOLDERS))
        paths += self.checkpoints if with_checkpoints else []
        return [path.relative_to(self.folder).as_posix() for path in paths], stamps.of(paths)


def log_at(path: Path) -> Log:
    """Return the log in a file or a run's folder.

    timm's `summary.csv` is read together with its folder, whose settings say which weights were scored.
    """
    if not path.is_dir():
        if path.name == "summary.csv" and (run := Run(path.parent)).logs == [path] and run.log:
            return run.log
        return logs.read(path).to_log()
    if not (found := Run(path).log):
        raise InputError(f"{path} holds no log of a known dialect.", "Give the log's file, to see what is wrong.")
    return found


def _join_logs(paths: list[Path]) -> tuple[list[Path], History | None]:
    """Return those of the files that are logs of a known dialect, and their histories joined in order."""
    histories = {}
    for path in paths:
        with suppress(logs.UnknownLogError):
            histories[path] = logs.read(path)
    return list(histories), reduce(History.extend, histories.values()) if histories else None


class _TaglessLoader(yaml.SafeLoader):
    """This YAML loader accepts Python tags without building Python objects."""

    def construct_undefined(self, node: yaml.Node) -> Any:
        """Return a list for an object that is written as one, a dict for a `Namespace`, and None for any other."""
        if isinstance(node, yaml.MappingNode) and node.tag.endswith("Namespace"):
            return self.construct_mapping(node, deep=True)
        return self.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else None


_TaglessLoader.add_constructor(None, _TaglessLoader.construct_undefined)

"""From a `--dataset` value to photos that are known to be reachable. Imports nothing heavy."""

import difflib
from pathlib import Path
from typing import Any

import yaml

from pipeline import resources
from pipeline.errors import HubshipError, InputError
from pipeline.evaluation import local
from pipeline.hub import download
from pipeline.progress import log
from pipeline.records import Dataset


def locate(setting: str, split: str | None) -> Dataset:
    presets: dict[str, dict[str, Any]] = yaml.safe_load((resources.CONFIGS / "datasets.yaml").read_bytes())
    if setting.lower() == "auto":
        if split:
            raise InputError(f"--split {split} does not say of which dataset.", "Give --dataset too.")
        return _first_reachable(presets)
    if (path := Path(setting).expanduser()).is_dir():
        return local.describe_folder(path, split)
    for option, preset in presets.items():
        if setting.lower() in (option, preset.get("repo", option).lower()):
            return _preset(option, preset, split)

    nearest = difflib.get_close_matches(setting.lower(), presets, n=1)
    raise InputError(
        f"The dataset {setting} is neither a folder nor a preset.",
        f"Did you mean {nearest[0]}?"
        if nearest
        else f"Give a folder with one subfolder per synset, or one of: auto, {', '.join(presets)}.",
    )


def _first_reachable(presets: dict[str, dict[str, Any]]) -> Dataset:
    for option, preset in presets.items():
        try:
            return _preset(option, preset, None)
        except HubshipError as error:
            log.info("dataset: not %s. %s", preset["name"], error.cause)
    raise InputError(
        "None of the default datasets is available.",
        f"Give --dataset FOLDER, set HF_TOKEN, use --skip evaluate, or for a smoke test {local.INSTALL_SAMPLES}.",
    )


def _preset(option: str, preset: dict[str, Any], split: str | None) -> Dataset:
    fields = dict(preset)
    reason = fields.pop("only_split")
    if split and split.lower() != fields.get("split"):
        raise InputError(f"The {split} split of {option} cannot be scored: {reason}.", "Leave --split out.")
    if fields["kind"] == "samples":
        path = local.samples_path()
        return Dataset(option=option, path=path, stamp=local.stamp(path, local.samples(path)), **fields)
    return Dataset(option=option, revision=download.pin_dataset(fields["repo"]), **fields)

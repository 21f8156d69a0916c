"""Resolve a `--dataset` value to files that are known to be reachable."""

import difflib
import os
import re
from pathlib import Path
from typing import Any

import yaml

from pipeline.core import extras, resources
from pipeline.core.cache import Cache
from pipeline.core.errors import HubshipError, InputError, UnknownRepoError
from pipeline.core.filenames import CARD
from pipeline.core.progress import log
from pipeline.evaluation.photos import dataset_card, layout, local
from pipeline.evaluation.photos.records import Dataset
from pipeline.hub import download
from pipeline.recipe import Evaluate

type Preset = dict[str, Any]

_HUB_DATASET = re.compile(r"(?P<name>[\w.-]+(?:/[\w.-]+)?)(?::(?P<config>[\w.-]+))?(?:@(?P<revision>[\w./-]+))?")
_UNKNOWN_ORIGIN = "Whether the model was trained on these photos is unknown."


def locate(settings: Evaluate, cache: Cache) -> Dataset:
    """Return the dataset that the settings name, with `--dataset-labels` applied unless its label set is known."""
    dataset = _locate(settings.dataset, settings.split, cache)
    if settings.dataset_labels and not dataset.label_set:
        return dataset.model_copy(update={"label_set": settings.dataset_labels, "class_names": ()})
    return dataset


def _locate(setting: str, split: str | None, cache: Cache) -> Dataset:
    """Resolve `setting` as "auto", a local path, a preset or a Hub dataset, in that order."""
    presets: dict[str, Preset] = yaml.safe_load((resources.CONFIGS / "datasets.yaml").read_bytes())
    if setting.lower() == "auto":
        if split:
            raise InputError(f"--split {split} does not say of which dataset.", "Give --dataset too.")
        return _first_reachable(presets, cache)
    if (path := Path(setting).expanduser()).exists():
        return _from_disk(path, split, presets)

    remedy = f"Give a folder, a parquet or tar file, a Hub dataset as NS/NAME, or one of: auto, {', '.join(presets)}."
    if parts := _HUB_DATASET.fullmatch(setting):
        name, config, revision = parts.groups()
        for option, preset in presets.items():
            if name.lower() in (option, preset.get("repo", option).lower()):
                return _from_preset(option, preset, split, revision, cache)
        if download.may_be_repo(name):
            try:
                return _from_hub(name, config, revision, split, cache)
            except UnknownRepoError:
                remedy = "Nor does the Hub show a dataset of that name. Check it, and set HF_TOKEN for a private one."
        elif nearest := difflib.get_close_matches(name.lower(), presets, n=1):
            remedy = f"Did you mean {nearest[0]}?"
    raise InputError(f"The dataset {setting} is neither a folder nor a preset.", remedy)


def _first_reachable(presets: dict[str, Preset], cache: Cache) -> Dataset:
    """Return the first preset that can be reached, which is what "auto" means."""
    for option, preset in presets.items():
        try:
            return _from_preset(option, preset, None, None, cache)
        except HubshipError as error:
            log.info("dataset: not %s. %s", preset["name"], error.cause)
    raise InputError(
        "None of the default datasets is available.",
        "Give --dataset FOLDER, set HF_TOKEN, or use --skip evaluate. "
        f"For a smoke test, run {extras.command('samples')}.",
    )


def _require_split(option: str, preset: Preset, split: str | None) -> None:
    """Raise if `split` is not the one split of the preset that can be scored."""
    if split and not layout.find_split([preset.get("split", "")], split):
        raise InputError(
            f"The {split} split of {option} cannot be scored: {preset['only_split']}.", "Leave --split out."
        )


def _from_preset(option: str, preset: Preset, split: str | None, revision: str | None, cache: Cache) -> Dataset:
    """Describe a preset of `datasets.yaml`. One on the Hub is pinned to a commit."""
    _require_split(option, preset, split)
    fields = {key: value for key, value in preset.items() if key in Dataset.model_fields}
    if preset["kind"] == "samples":
        path = local.samples_path()
        files = sorted(file.name for file in path.glob(preset["glob"]))
        return Dataset(option=option, path=path, files=tuple(files), stamp=local.stamp(path, files), **fields)

    repo = preset["repo"]
    commit = download.pin(repo, revision, "dataset")

    def describe(work: Path) -> Dataset:
        files = dataset_card.matching(sorted(download.list_files(repo, commit, "dataset")), [preset["glob"]])
        if not files:
            raise InputError(f"{repo} has no files named {preset['glob']}.", "Give another --dataset.")
        card = None if "label_set" in preset else download.file_if_present(repo, commit, CARD, "dataset")
        names = dataset_card.read(repo, card, None).class_names
        return Dataset(option=f"{option}@{commit}", revision=commit, files=tuple(files), class_names=names, **fields)

    return cache.step("dataset", [preset, commit], Dataset, describe)


def _from_hub(repo: str, config: str | None, revision: str | None, split: str | None, cache: Cache) -> Dataset:
    """Describe a Hub dataset, pinned to a commit, from its file list and its card."""
    commit = download.pin(repo, revision, "dataset")
    title = f"{repo}:{config}" if config else repo

    def describe(work: Path) -> Dataset:
        declared = dataset_card.read(repo, download.file_if_present(repo, commit, CARD, "dataset"), config)
        found = _fields(repo, download.list_files(repo, commit, "dataset"), declared, split)
        found.setdefault("images", declared.sizes.get(found["split"]))
        name = f"{title} {found['split']}" if found["split"] else title
        return Dataset(name=name, option=f"{title}@{commit}", note=_UNKNOWN_ORIGIN, repo=repo, revision=commit, **found)

    return cache.step("dataset", [title, commit, split], Dataset, describe)


def _from_disk(path: Path, split: str | None, presets: dict[str, Preset]) -> Dataset:
    """Describe a local folder or shard. The names that a release shows hold no local path."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would replace a link's name, which the user knows)
    root, names = (path, local.names(path, split)) if path.is_dir() else (path.parent, [path.name])
    if path.is_dir() and layout.SYNSET.match(path.name):  # the folder of a single class
        root, names = path.parent, [f"{path.name}/{name}" for name in names]

    # A local copy of a preset's dataset gets that preset's split and label set.
    label_set = None
    for option, preset in presets.items():
        if "copy" in preset and any(re.search(preset["copy"], f"{root.name}/{name}") for name in names):
            _require_split(option, preset, split)
            split, label_set = preset["split"], preset.get("label_set")

    declared = dataset_card.read(str(path), path / CARD if (path / CARD).is_file() else None, None)
    found = _fields(str(path), names, declared, split)
    title = "".join(character if character.isprintable() else "_" for character in path.name)
    # An unusual split name comes from the user's disk, and must not be published.
    private_split = bool(found["split"]) and not layout.is_usual_split(found["split"])
    shown = f"{title}/{found['split']}" if found["split"] and path.is_dir() and not private_split else title
    where = "are those of one split, and are not in this repo" if private_split else "are not in this repo"
    return Dataset(
        name=f"{shown} (local {found['kind']})",  # "local", so that it is not mistaken for a public dataset
        option=f"./{title}",
        note=f"The photos {where}. {_UNKNOWN_ORIGIN}",
        private_split=private_split,
        label_set=label_set,
        path=root,
        stamp=local.stamp(root, found["files"]),
        **found,
    )


def _fields(where: str, names: list[str], declared: dataset_card.Declared, wanted: str | None) -> dict[str, Any]:
    """Return the fields of a `Dataset` that follow from its file names and its card."""
    listed = {split: dataset_card.matching(names, globs) for split, globs in declared.patterns.items()}
    listed = {split: files for split, files in listed.items() if files}  # a local copy may lack some splits
    kind, files = layout.classify(where, {name for files in listed.values() for name in files} or names)
    splits = layout.by_split(kind, files, wanted)
    if len(listed) > 1 or (listed and len(splits) == 1 and None in splits):
        splits = {split or None: sorted(set(files).intersection(matched)) for split, matched in listed.items()}
    split = layout.choose_split(where, splits, wanted)
    found = {"kind": kind, "split": split, "files": tuple(splits[split]), "class_names": declared.class_names}
    return found | ({"images": len(splits[split])} if kind == "folder" else {})

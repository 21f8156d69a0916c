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
from pipeline.core.records import Record
from pipeline.evaluation.photos import dataset_card, layout, local, readers, survey
from pipeline.evaluation.photos.records import Dataset, Label, Reading, parse_label
from pipeline.evaluation.photos.trees import HubTree, LocalTree
from pipeline.hub import download
from pipeline.recipe import Evaluate

type Preset = dict[str, Any]

_HUB_DATASET = re.compile(r"(?P<name>[\w.-]+(?:/[\w.-]+)?)(?::(?P<config>[\w.-]+))?(?:@(?P<revision>[\w./-]+))?")
_UNKNOWN_ORIGIN = "Whether the model was trained on these photos is unknown."
_TRAINING = "They are training photos, so the score says little about new ones."


class _LabelColumn(Record):
    holds_lists: bool


def locate(settings: Evaluate, cache: Cache) -> Dataset:
    """Return the dataset that the settings name, with `--dataset-labels` applied unless its label set is known."""
    dataset = _locate(settings.dataset, settings.split, cache)
    if not settings.dataset_labels or dataset.label_set:
        return dataset
    readings = tuple(map(_without_class_names, dataset.readings))
    return dataset.model_copy(update={"label_set": settings.dataset_labels, "class_names": (), "readings": readings})


def _without_class_names(reading: Reading) -> Reading:
    """Return a reading of 0/1 columns with their titles as labels, since their places index no label set."""
    if not (names := list(map(parse_label, reading.class_names))):
        return reading
    titles = dict[object, Label](enumerate(names))
    labels = (
        tuple(titles[n] for n in entry) if isinstance(entry, tuple) else titles[entry] for entry in reading.labels
    )
    return Reading(source=reading.source, labels=tuple(labels))


def _locate(setting: str, split: str | None, cache: Cache) -> Dataset:
    """Resolve `setting` as "auto", a local path, a preset or a Hub dataset, in that order."""
    presets: dict[str, Preset] = yaml.safe_load((resources.CONFIGS / "datasets.yaml").read_bytes())
    if setting.lower() == "auto":
        if split:
            raise InputError(f"--split {split} does not say of which dataset.", "Give --dataset too.")
        return _first_reachable(presets, cache)
    if (path := Path(setting).expanduser()).exists():
        return _from_disk(path, split, presets, cache)

    remedy = (
        f"Give a folder, a table, a zip file, a shard, a Hub dataset as NS/NAME, or one of: auto, {', '.join(presets)}."
    )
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
        labels = (parse_label(Path(name).stem.rpartition("_")[2]) for name in files)  # as in imagenet_00_243.jpg
        fields["readings"] = [Reading(source="the names", labels=tuple(labels))]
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
        tree = HubTree(repo, commit)
        found = survey.of_files(tree, tree.loose_names(), declared, split)
        found.setdefault("images", declared.sizes.get(found["split"]))
        training = layout.is_training(found["split"])
        dataset = Dataset(
            name=f"{title} {found['split']}" if found["split"] else title,
            option=f"{title}@{commit}",
            note=_TRAINING if training else _UNKNOWN_ORIGIN,
            training=training,
            repo=repo,
            revision=commit,
            **found,
        )
        return _with_labels(dataset, declared, cache)

    return cache.step("dataset", [title, commit, split], Dataset, describe)


def _from_disk(path: Path, split: str | None, presets: dict[str, Preset], cache: Cache) -> Dataset:
    """Describe a local folder or file. The names that a release shows hold no local path."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would replace a link's name, which the user knows)
    declared = dataset_card.read(str(path), path / CARD if (path / CARD).is_file() else None, None)
    label_set = None
    if path.is_file() and layout.is_table(path.name):
        root = path.parent.parent if layout.ANNOTATIONS.fullmatch(path.parent.name) else path.parent
        found = survey.of_table(LocalTree(str(path), root), path.relative_to(root).as_posix(), split)
    else:
        root, names = (path, local.names(path, split)) if path.is_dir() else (path.parent, [path.name])
        is_whole = path.is_dir() and not layout.SYNSET.match(path.name)
        if path.is_dir() and not is_whole:  # the folder of a single class
            root, names = path.parent, [f"{path.name}/{name}" for name in names]
        # A local copy of a preset's dataset gets that preset's split and label set.
        for option, preset in presets.items():
            if "copy" in preset and any(re.search(preset["copy"], f"{root.name}/{name}") for name in names):
                _require_split(option, preset, split)
                split, label_set = preset["split"], preset.get("label_set")
        found = survey.of_files(LocalTree(str(path), root, searched=is_whole), names, declared, split)
    root = _enclose(root, found)

    title = "".join(character if character.isprintable() else "_" for character in path.name)
    # An unusual split name comes from the user's disk, and must not be published.
    private_split = bool(found["split"]) and not layout.is_usual_split(found["split"])
    shown = f"{title}/{found['split']}" if found["split"] and path.is_dir() and not private_split else title
    where = "are those of one split, and are not in this repo" if private_split else "are not in this repo"
    training = layout.is_training(found["split"]) if found["split"] else _lies_in_training(path)
    dataset = Dataset(
        name=f"{shown} (local {found['kind']})",  # "local", so that it is not mistaken for a public dataset
        option=f"./{title}",
        note=f"The photos {where}. {_TRAINING if training else _UNKNOWN_ORIGIN}",
        training=training,
        private_split=private_split,
        label_set=label_set,
        path=root,
        stamp=local.stamp(root, found.get("archives") or found["files"]),
        **found,
    )
    return _with_labels(dataset, declared, cache)


def _enclose(root: Path, found: survey.Fields) -> Path:
    """Return the folder that holds all of `found`'s files, and rewrite their names in place to be relative to it.

    That is `root` unless a table leads out of it. No name then shows where the folder lies, or leads out of a copy.
    """
    if not any(name.startswith(("/", "../")) or name[1:2] == ":" for name in found["files"]):
        return root
    paths = {key: [os.path.normpath(root / name) for name in found[key]] for key in ("files", "archives")}
    folders = {path.rpartition(os.sep)[0] + os.sep for path in paths["archives"] + paths["files"]}
    common = os.path.commonpath(folders)
    for key, listed in paths.items():
        found[key] = tuple(path[len(common) :].lstrip(os.sep).replace(os.sep, "/") for path in listed)
    return Path(common)


def _lies_in_training(path: Path) -> bool:
    """Return whether the names around a dataset without splits say that it is a training split.

    Its own name decides, then the name that it links to, and then the folder that it is a part of.
    """
    for place in (path, path.resolve()):
        if layout.mentioned_split(place.name):
            return layout.is_training(place.name)
    # A folder such as ~/training holds all sorts of things, so it counts only for what cannot stand alone.
    is_part = layout.SYNSET.match(path.name) or re.fullmatch(
        r"metadata\.\w+|_\w+\.csv|.*[0-9]\.(arrow|parquet|tar)", path.name
    )
    return layout.is_training(path.parent.name) if is_part else path.parent.name.lower() == "train"


def _with_labels(dataset: Dataset, declared: dataset_card.Declared, cache: Cache) -> Dataset:
    """Return the dataset with its class names, and with whether its photos can have several labels."""
    dataset = dataset.model_copy(update={"class_names": declared.class_names})
    if readings := dataset.readings:
        return dataset.model_copy(update={"readings": ()}).read_as(*readings)
    if dataset.kind == "webdataset":
        return dataset
    holds_lists = declared.multi_label
    if holds_lists is None:  # The answer is cached, since finding it imports `datasets`.
        holds_lists = cache.step(
            "label column",
            dataset,
            _LabelColumn,
            lambda work: _LabelColumn(holds_lists=readers.has_label_lists(dataset)),
        ).holds_lists
    return dataset.model_copy(update={"multi_label": holds_lists})

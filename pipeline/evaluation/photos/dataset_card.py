"""What a dataset's card declares: its files by split, its class names and its splits' sizes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from glob import translate
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import DatasetCardData, metadata_load

from pipeline.core.errors import InputError
from pipeline.evaluation.photos.subset import LABEL_FIELDS


@dataclass(frozen=True)
class Declared:
    patterns: dict[str, list[str]] = field(default_factory=dict)  # by split
    class_names: tuple[str, ...] = ()
    sizes: dict[str, int] = field(default_factory=dict)


def read(where: str, card: Path | None, config: str | None) -> Declared:
    try:
        metadata = (metadata_load(card) if card else None) or {}
        if not config and not metadata.keys() & {"configs", "dataset_info"}:
            return Declared()
        return _declared(where, DatasetCardData(**metadata), config)
    except (ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise InputError(
            f"The metadata in the README.md of {where} cannot be read: {str(error)[:200]}", "Correct it."
        ) from error


def _declared(where: str, card: DatasetCardData, config: str | None) -> Declared:
    from datasets.data_files import sanitize_patterns
    from datasets.info import DatasetInfosDict
    from datasets.utils.metadata import MetadataConfigs

    configs = MetadataConfigs.from_dataset_card_data(card)
    name = config or configs.get_default_config_name()
    if (configs or config) and name not in configs:
        raise InputError(
            f"{where} has no config named {config}." if config else f"{where} has several configs, and no default.",
            f"Give --dataset {where}:CONFIG, with one of: {', '.join(configs) or 'default'}.",
        )
    settings: dict[str, Any] = configs.get(name, {})
    folder = f"{settings['data_dir'].strip('/')}/" if settings.get("data_dir") else ""
    patterns = sanitize_patterns(settings["data_files"]) if settings.get("data_files") else {}

    infos = DatasetInfosDict.from_dataset_card_data(card)
    info = infos.get(name or "default")
    return Declared(
        patterns={str(split): [folder + glob for glob in globs] for split, globs in patterns.items()}
        or ({"": [f"{folder}**"]} if folder else {}),
        class_names=class_names(info.features) if info and info.features else (),
        sizes={
            split: about.num_examples for split, about in ((info and info.splits) or {}).items() if about.num_examples
        },
    )


def class_names(features: Any) -> tuple[str, ...]:
    """The names of the label column's classes, by index."""
    columns = label_columns(features)
    return tuple(getattr(features[columns[0]], "names", ())) if columns else ()


def label_columns(features: Any) -> list[str]:
    """The columns that may hold the label, the likeliest first."""
    by_name = {column.lower(): column for column in features}
    typed = [column for column, feature in features.items() if hasattr(feature, "names")]
    return [by_name[name] for name in LABEL_FIELDS if name in by_name] or (typed if len(typed) == 1 else [])


def matching(names: Iterable[str], globs: Iterable[str]) -> list[str]:
    """Return the names that fit one of the globs, by the rules that `datasets` has for a card's `data_files`."""
    regexes = (translate(glob.removeprefix("./"), recursive=True, include_hidden=True, seps="/") for glob in globs)
    pattern = re.compile("|".join(regexes))
    return [name for name in names if pattern.match(name)]

"""Read what a dataset's card declares: each split's files and size, and the class names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from glob import translate
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import DatasetCardData, metadata_load

from pipeline.core.errors import InputError
from pipeline.evaluation.photos.records import LABEL_FIELDS


@dataclass(frozen=True)
class Declared:
    """This holds what a card declares for one config. A field is empty where the card says nothing."""

    patterns: dict[str, list[str]] = field(default_factory=dict)  # the globs of each split's files
    class_names: tuple[str, ...] = ()  # by index
    multi_label: bool | None = None  # whether its one label column holds lists
    sizes: dict[str, int] = field(default_factory=dict)  # the number of photos in each split


def read(where: str, card: Path | None, config: str | None) -> Declared:
    """Return what `card` declares for `config`, or for its default config. `where` names the dataset in errors."""
    try:
        metadata = (metadata_load(card) if card else None) or {}
        if not config and not metadata.keys() & {"configs", "dataset_info"}:
            return Declared()
        return _parse(where, DatasetCardData(**metadata), config)
    except (ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise InputError(
            f"The metadata in the README.md of {where} cannot be read: {str(error)[:200]}", "Correct it."
        ) from error


def _parse(where: str, card: DatasetCardData, config: str | None) -> Declared:
    """Interpret a card's metadata with the `datasets` library, which is slow to import."""
    from datasets.data_files import sanitize_patterns
    from datasets.info import DatasetInfo, DatasetInfosDict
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

    info = DatasetInfosDict.from_dataset_card_data(card).get(name or "default") or DatasetInfo()
    columns = label_columns(info.features or {})
    return Declared(
        patterns={str(split): [folder + glob for glob in globs] for split, globs in patterns.items()}
        or ({"": [f"{folder}**"]} if folder else {}),
        class_names=tuple(getattr(item_of(info.features[columns[0]]), "names", ())) if columns else (),
        multi_label=is_list(info.features[columns[0]]) if len(columns) == 1 else None,
        sizes={split: about.num_examples for split, about in (info.splits or {}).items() if about.num_examples},
    )


def label_columns(features: Any) -> list[str]:
    """Return the columns that may hold the label, the likeliest first.

    These are the columns with a usual name for a label, or else the only `ClassLabel` column.
    """
    by_name = {column.lower(): column for column in features}
    typed = [column for column, feature in features.items() if hasattr(item_of(feature), "names")]
    return [by_name[name] for name in LABEL_FIELDS if name in by_name] or (typed if len(typed) == 1 else [])


def is_list(feature: Any) -> bool:
    """Return whether a `datasets` feature is a list."""
    return hasattr(feature, "feature")


def item_of(feature: Any) -> Any:
    """Return the feature of a list's items, or any other feature as it is."""
    return feature.feature if is_list(feature) else feature


def matching(names: Iterable[str], globs: Iterable[str]) -> list[str]:
    """Return the names that match one of the globs, by the rules that `datasets` applies to a card's `data_files`."""
    regexes = (translate(glob.removeprefix("./"), recursive=True, include_hidden=True, seps="/") for glob in globs)
    pattern = re.compile("|".join(regexes))
    return [name for name in names if pattern.match(name)]

"""Find the class names that a training script saved in a checkpoint or among its settings."""

from collections.abc import Mapping
from typing import Any

# A map states each index, so the maps come first and win over a list.
KEYS = (
    "class_to_idx", "idx_to_class", "class_to_index", "index_to_class", "class2idx", "idx2class", "label_to_idx",
    "idx_to_label", "label2idx", "idx2label", "id2label", "label2id", "class_indices",
    "class_names", "classes", "CLASSES", "label_names", "labels", "categories",
)  # fmt: skip


def find(*places: Mapping[str, Any]) -> list[str]:
    """Return the first names that one of the places holds, in the order of the outputs, or an empty list."""
    found = (_in_order(place.get(key)) for place in places for key in KEYS)
    return next(filter(None, found), [])


def in_meta(meta: Mapping[str, Any]) -> list[str]:
    """Return the class names in an OpenMMLab checkpoint's `meta`, if it has any."""
    return list(map(str, (meta.get("dataset_meta") or {}).get("classes") or meta.get("CLASSES") or []))


def _in_order(value: Any) -> list[str]:
    """Return the names in a list, or in a map between names and the indices from 0. Anything else holds none."""
    if isinstance(value, list | tuple):
        return list(value) if all(isinstance(name, str) for name in value) else []
    if not isinstance(value, Mapping):
        return []
    indices = [str(index) for index in range(len(value))]
    by_key = {str(index): name for index, name in value.items()}
    by_value = {str(index): name for name, index in value.items()}
    # Folders named 0, 1, 10, 2 make both sides look like indices, so the side that holds real integers decides.
    keys_are_names = all(type(index) is int for index in value.values()) and all(isinstance(k, str) for k in value)
    names = by_value if keys_are_names or by_key.keys() != set(indices) else by_key
    if names.keys() != set(indices) or not all(isinstance(name, str | int) for name in names.values()):
        return []
    return [str(names[index]) for index in indices]

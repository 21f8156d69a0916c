"""Read the file beside blended weights that names their parents."""

from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from pipeline.core.files import sha256_of
from pipeline.sources.records import Blend


def path_of(weights: Path) -> Path:
    """Return the path of the lineage file that belongs to these weights."""
    return weights.with_name(f"{weights.name}.blend.json")


def of(weights: Path) -> Blend | None:
    """Return the weights' lineage, or None if its file is missing or invalid, or the weights have changed since."""
    with suppress(FileNotFoundError, ValidationError):
        blend = Blend.model_validate_json(path_of(weights).read_bytes(), extra="ignore")
        return blend if blend.sha256 == sha256_of(weights) else None
    return None

"""Tells which model a release holds, so that one release is not taken for the next version of another."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from pipeline.core.files import File
from pipeline.release.schema import listed_hashes
from pipeline.sources.records import InputFile, Origin
from pipeline.training.records import Training


def inputs_of(source: Origin, files: Mapping[str, File]) -> Mapping[str, File | InputFile | Training]:
    """Return the files that a release is made from: the user's own, or else the model folder's `files`."""
    if source.training:
        return {source.training.checkpoint: source.training}
    return {file.name: file for file in source.inputs} or files


@dataclass(frozen=True)
class Identity:
    """The source of a release, as far as it tells two models apart."""

    name: str
    repo: str | None  # or a URL; None for a local source
    is_checkpoint: bool  # or any other single file, of which a repo may hold many under one name
    weights: frozenset[str]  # the hashes of the source's, where they are known
    released: frozenset[str] = frozenset()  # the hashes of a finished release's files

    @classmethod
    def of_source(cls, source: Origin) -> Self:
        """Return the identity that a release of this source will have."""
        inputs = inputs_of(source, source.local.files if source.local else {})
        weights = _weights({name: file.sha256 for name, file in inputs.items()})
        return cls(source.name, source.repo or source.url, bool(source.training or source.inputs), weights)

    @classmethod
    def in_manifest(cls, content: bytes) -> Self | None:
        """Return the identity that a `release.json` records, or None if hubship did not write it."""
        if not (released := listed_hashes(content)):
            return None
        try:
            source = json.loads(content)["source"]
            weights = _weights({name: entry["sha256"] for name, entry in source["files"].items()})
            is_checkpoint = bool(source.get("training")) or any(map(_is_imported_file, source["files"]))
            return cls(source["name"], source["repo"], is_checkpoint, weights, frozenset(released.values()))
        except LookupError, TypeError, AttributeError:
            return None

    @property
    def has_address(self) -> bool:
        """Whether the source is a timm tag or a whole repo, which stays the same model when its weights change."""
        return bool(self.repo) and not self.is_checkpoint

    def is_same_model(self, earlier: Self) -> bool:
        """Return whether a release of this source is a new version of the `earlier` one.

        A timm tag or a Hub repo stays the same model when its weights are updated. Any other source has only a name,
        which many runs share, so it must have the same weights.
        """
        if self.has_address:
            return (self.name.lower(), self.repo) == (earlier.name.lower(), earlier.repo)
        return bool(self.weights) and self.weights <= earlier.weights | earlier.released

    def __str__(self) -> str:
        where = self.repo if self.has_address else f"weights with the hash {min(self.weights, default=''):.12}"
        return f"{self.name} from {where}"


def _weights(hashes: Mapping[str, str]) -> frozenset[str]:
    return frozenset(sha256 for name, sha256 in hashes.items() if not name.endswith(".json"))


def _is_imported_file(name: str) -> bool:
    """Return whether a source's file is of a kind that is imported alone, such as a Keras file."""
    if name.endswith((".json", ".safetensors")):  # This spares a usual push the import of every source kind.
        return False
    from pipeline.sources import kinds

    return kinds.of_file_name(name).name != "checkpoint"

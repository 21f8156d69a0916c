"""The schema of `release.json`, which users store. docs/reference.md says what each key means.

It shares no class with the cache or with a command's output, so those can change without touching it. A key may be
added here if it has a default, since older files lack it. Any other change needs a new format version.
"""

import hashlib
import json
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from pipeline.core.filenames import MANIFEST

FORMAT_VERSION = 1


class _Part(BaseModel):
    """Ignores unknown keys, which a later hubship may add at any depth."""

    model_config = ConfigDict(frozen=True, extra="ignore", from_attributes=True, defer_build=True)


class _File(_Part):
    sha256: str
    size: int


class _License(_Part):
    id: str | None
    name: str | None = None
    link: str | None = None
    source_states: str | None = None
    gated: bool = False
    terms: dict[str, Any] = Field(default_factory=dict)


class _Training(_Part):
    checkpoint: str
    sha256: str
    size: int
    weights: str
    unit: str
    step: int | None
    metric: str | None
    score: float | None


class _Parent(_Part):
    name: str
    repo: str | None
    revision: str | None
    sha256: str


class _Blend(_Part):
    alpha: float
    parents: tuple[_Parent, _Parent]
    license: _License
    sha256: str


class _Assumption(_Part):
    setting: str
    value: Any
    evidence: str | None


class _Source(_Part):
    name: str
    repo: str | None
    revision: str | None
    files: dict[str, _File]
    training: _Training | None = None
    blend: _Blend | None = None
    notes: tuple[str, ...] = ()
    assumptions: tuple[_Assumption, ...] = ()


class _Check(_Part):
    name: str
    ok: bool
    detail: str
    max_diff: float | None = None


class _Verify(_Part):
    device: str
    max_logit_diff: float | None
    checks: tuple[_Check, ...]


class _Export(_Part):
    format: str
    ok: bool
    runtime: str
    storage: str
    dataset: str | None
    images: int
    max_diff: float
    tolerance: float | None
    changed: int | None
    file: str | None = None
    bytes: int | None = None
    method: str | None = None
    metrics: dict[str, float] = Field(default_factory=dict)
    drop: float | None = None
    max_drop: float | None = None


class _Way(_Part):
    name: str
    title: str
    file: str | None
    bytes: int
    metrics: dict[str, float]
    images: int | None
    changed: int | None


class _WeakClass(_Part):
    name: str
    images: int
    top1_correct: int
    top1_interval: tuple[float, float]
    mistaken_for: str


class _LabelScore(_Part):
    name: str
    positives: int
    average_precision: float
    precision: float
    recall: float
    f1: float


class _Rechecks(_Part):
    margin: float
    rerun: int
    audited: int
    changed: int
    fell_back: bool


class _Score(_Part):
    task: str = "single-label"
    dataset: str
    dataset_repo: str | None
    dataset_revision: str | None
    split: str | None
    imagenet_val: bool
    training_photos: bool = False
    available: int | None
    images: int
    copies: int = 0
    classes: int
    seed: int
    fingerprint: str
    top1_correct: int | None
    top5_correct: int | None
    top1: float | None
    top5: float | None
    metrics: dict[str, float] = Field(default_factory=lambda score: {name: score[name] for name in ("top1", "top5")})
    top1_interval: tuple[float, float] | None
    top5_interval: tuple[float, float] | None
    intervals: dict[str, tuple[float, float]] = Field(
        default_factory=lambda score: {name: score[f"{name}_interval"] for name in ("top1", "top5")}
    )
    weighted: bool = False
    worst_classes: tuple[_WeakClass, ...]
    threshold: float | None = None
    per_label: tuple[_LabelScore, ...] = ()
    model_classes: int
    matched_by: str | None
    missing_classes: dict[str, str]
    device: str
    precision: str
    forward: str
    pixels: str
    rechecks: _Rechecks | None
    smoke_test: bool = False


class _Gate(_Part):
    expected: float
    ok: bool | None
    detail: str


class Manifest(_Part):
    """A `release.json`, without the `card` and the `checksum` that `manifest.seal` adds."""

    format_version: int = FORMAT_VERSION
    format: str
    task: str | None = None
    source: _Source
    license: _License
    files: dict[str, _File]
    versions: dict[str, str]
    recipe: dict[str, Any]
    verify: _Verify
    export: tuple[_Export, ...] | None = None
    ways: tuple[_Way, ...] | None = None
    evaluate: _Score | None
    gate: _Gate | None


def listed_hashes(manifest: bytes) -> dict[str, str]:
    """Return the hash of each file that a `release.json` lists, and its own. Someone else's file lists none."""
    try:
        document = json.loads(manifest)
        if "hubship" not in document["versions"]:
            return {}
        hashes = {name: entry["sha256"] for name, entry in document["files"].items()}
    except ValueError, LookupError, TypeError, AttributeError:
        return {}
    return hashes | {MANIFEST: hashlib.sha256(manifest).hexdigest()}

"""Compare a card's metadata with the licence and the score in `release.json`."""

import reprlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from pipeline import tasks
from pipeline.core.filenames import MANIFEST
from pipeline.release.checking.wording import counted, some
from pipeline.release.schema import Manifest
from pipeline.tasks.base import Metric

_RESULTS = "model-index"


class Result(NamedTuple):
    """One figure in a card's `model-index`. Each field is whatever the card holds there."""

    dataset: dict[Any, Any]
    type: Any
    value: Any

    @property
    def photos(self) -> dict[Any, Any]:
        """The `images`, `seed` and `fingerprint` that hubship gives with a score of its own."""
        arguments = self.dataset.get("args")
        return arguments if isinstance(arguments, dict) else {}


def metrics_of(manifest: Manifest) -> dict[str, Metric]:
    """Return the metrics of the recorded score by name, the leading one first, as far as this hubship knows them."""
    if not (score := manifest.evaluate) or score.task not in tasks.known():
        return {}
    declared = {metric.name: metric for metric in tasks.known()[score.task].metrics}
    return {name: declared[name] for name in score.metrics if name in declared}


def results_in(metadata: dict[str, Any]) -> Iterator[Result]:
    """Yield every figure in `model-index`, and skip whatever has another shape than the Hub reads."""

    def mappings(parent: dict[Any, Any], key: str) -> list[dict[Any, Any]]:
        items = parent.get(key)
        return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []

    for entry in mappings(metadata, _RESULTS):
        for result in mappings(entry, "results"):
            dataset = result["dataset"] if isinstance(result.get("dataset"), dict) else {}
            yield from (Result(dataset, one.get("type"), one.get("value")) for one in mappings(result, "metrics"))


def compare(metadata: dict[str, Any], released: dict[str, Any], manifest: Manifest) -> tuple[list[str], list[str]]:
    """Return the changed claims, and notes on other edits. `released` is the metadata that the card had at first."""
    faults, notes = [], []
    if manifest.license.id and metadata.get("license") not in (manifest.license.id, [manifest.license.id]):
        shown = reprlib.repr(metadata.get("license"))
        faults.append(f"its metadata gives the licence {shown}, and {MANIFEST} {manifest.license.id[:100]!r}")

    # A result under the name of hubship's own is held to the score, even if it has no fingerprint.
    own = next((result.dataset for result in results_in(released) if "fingerprint" in result.photos), {})
    of_the_score, others = list[Result](), list[Result]()
    for result in results_in(metadata):
        is_own = bool(own) and result.dataset.get("name") == own.get("name")
        is_own = is_own or bool(manifest.evaluate and result.photos.get("fingerprint") == manifest.evaluate.fingerprint)
        (of_the_score if is_own else others).append(result)
    faults += _score_faults(of_the_score, own, manifest)
    if others:
        notes.append(f"its metadata has {counted(len(others), 'result')} that hubship did not measure")

    keys = (metadata.keys() | released.keys()) - {_RESULTS}
    if edited := [str(key) for key in keys if metadata.get(key) != released.get(key)]:
        notes.append(f"edited in its metadata: {some(edited)}")
    return list(dict.fromkeys(faults)), notes


def _score_faults(results: list[Result], dataset: dict[Any, Any], manifest: Manifest) -> Iterator[str]:
    """Yield how the results differ from the recorded score. `dataset` describes its photos as the card first did."""
    score = manifest.evaluate
    if not score or score.smoke_test or score.training_photos:
        if results:
            yield f"its metadata claims a score, and {MANIFEST} claims none"
        return
    if not results:
        yield f"its metadata no longer has the score of {MANIFEST}"
    metrics = metrics_of(manifest)
    photos = {"images": score.images, "seed": score.seed, "fingerprint": score.fingerprint}
    for result in results:
        is_named = str(dataset.get("name")).startswith(score.dataset)
        is_typed = dataset.get("type") == (score.dataset_repo or "imagefolder")
        if not (
            result.dataset == dataset
            and is_named
            and is_typed
            and all(result.photos.get(key) == photos[key] for key in photos)
        ):
            yield f"its metadata gives the score for other photos than {score.images:,} of {score.dataset[:100]}"
        metric = next((metric for metric in metrics.values() if metric.hub_type == result.type), None)
        if metric and result.value != score.metrics[metric.name]:
            shown = reprlib.repr(result.value)
            yield f"its metadata gives {metric.title} as {shown}, and {MANIFEST} as {score.metrics[metric.name]:g}"
        elif not metric and len(metrics) == len(score.metrics):  # Otherwise it may be a metric of a later hubship.
            yield f"its metadata gives {reprlib.repr(result.type)}, which was not measured"

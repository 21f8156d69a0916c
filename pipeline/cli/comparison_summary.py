"""Format the result of `compare` for the terminal."""

from collections.abc import Iterator

from pipeline.evaluation.comparison import wording
from pipeline.evaluation.comparison.records import Comparison

_SHOWN = 3  # of the classes that lose, the classes that gain, and the photos that got worse


def rows(result: Comparison) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each line of the summary."""
    for letter, score in (("A", result.a), ("B", result.b)):
        metric, (value, low, high) = score.figures()[0]
        name = score.model + (f" at commit {score.revision[:12]}" if score.revision else "")
        yield letter, f"{name}: {metric.title} {value:.1f}% (95% interval {low:.1f} to {high:.1f})"
    yield "dataset", result.b.dataset + (", whose photos are training photos" if result.b.training_photos else "")
    yield "change", wording.difference(result)
    yield "photos", wording.photos(result)
    yield from wording.classes(result, _SHOWN)
    for photo in result.photos[: min(_SHOWN, result.worse)]:
        right, given = (wording.shortened("; ".join(names)) or "no label" for names in (photo.classes, photo.b))
        yield "lost", f"{wording.shortened(photo.photo, 200)}: {right}, but B says {given}"
    yield "verdict", wording.verdict(result, "A", "B")
    if result.report:
        yield "report", str(result.report)

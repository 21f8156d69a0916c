"""Check that `predictions.csv` adds up to the score in `release.json`."""

import csv
from collections.abc import Iterator
from pathlib import Path

from pipeline.core.filenames import MANIFEST, PREDICTIONS
from pipeline.core.text import escape_formula
from pipeline.evaluation import recomputing
from pipeline.evaluation.photos import subset
from pipeline.evaluation.recomputing import Table
from pipeline.release.checking.published import Published
from pipeline.release.checking.records import ReleaseCheck
from pipeline.release.checking.wording import some

_NAME = "score"
_ROUNDING = 0.002  # points; a metric has three decimals, and a photo's weight six digits


def check(release: Published) -> ReleaseCheck | None:
    """Compute the score again from each photo's answers. Return None for a release without a score."""
    if not (score := release.manifest.evaluate):
        return None
    if not (file := release.files.get(PREDICTIONS)):
        return ReleaseCheck(name=_NAME, ok=False, detail=f"there is no {PREDICTIONS} to back it")
    try:
        table = _read(file.path)
        ranges = {name: recomputing.metric(name, table) for name in score.metrics}
        faults = list(_miscounts(table, release))
    except (csv.Error, KeyError, ValueError) as error:
        reason = f"it lacks the column {error}" if isinstance(error, KeyError) else str(error)
        return ReleaseCheck(name=_NAME, ok=False, detail=f"{PREDICTIONS} cannot be read: {reason[:200]}")

    computed = {name: bounds for name, bounds in ranges.items() if bounds}
    for name, (low, high) in computed.items():
        if not low - _ROUNDING <= score.metrics[name] <= high + _ROUNDING:
            faults.append(f"{name} as {high:g}%, where {MANIFEST} has {score.metrics[name]:g}%")
    left_out = ranges.keys() - computed.keys()
    notes = (f"the file does not decide {some(left_out)}, which only --dataset checks",) if left_out else ()
    if faults:
        return ReleaseCheck(name=_NAME, ok=False, detail=f"{PREDICTIONS} gives {'; '.join(faults)}", notes=notes)
    agreeing = ", ".join(["fingerprint", *(f"{name} of {score.metrics[name]:.1f}%" for name in computed)])
    detail = f"the {score.images:,} rows of {PREDICTIONS} give the recorded {agreeing}"
    return ReleaseCheck(name=_NAME, ok=True if computed else None, detail=detail, notes=notes)


def _read(path: Path) -> Table:
    with path.open(encoding="utf-8", newline="") as stream:
        rows = list(csv.reader(stream))
    if len(rows) < 2 or any(len(row) != len(rows[0]) for row in rows):
        raise ValueError("it has no rows, or rows of different lengths")
    return {column[0]: column[1:] for column in zip(*rows, strict=True)}


def _miscounts(table: Table, release: Published) -> Iterator[str]:
    """Yield how the photos and the counts of right answers differ from the score's."""
    score, hashes = release.manifest.evaluate, table["sha256"]
    assert score
    if len(hashes) != score.images:
        yield f"{len(hashes):,} photos, where {MANIFEST} has {score.images:,}"
    elif subset.fingerprint(zip(map(_unescaped, table["class"]), hashes, strict=True)) != score.fingerprint:
        yield f"other photos or classes than the fingerprint in {MANIFEST} stands for"
    for k, recorded in ((1, score.top1_correct), (5, score.top5_correct)):
        if recorded is not None and (right := sum(recomputing.hits_in_top(k, table))) != recorded:
            yield f"{right:,} right at top-{k}, where {MANIFEST} has {recorded:,}"


def _unescaped(cell: str) -> str:
    """Return a class's name without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if escape_formula(cell[1:]) == cell else cell

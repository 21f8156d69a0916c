"""Keep the outcomes of an evaluation in the cache, for whatever compares or judges them later."""

from pathlib import Path

import numpy as np

from pipeline.core.files import File
from pipeline.evaluation.records import Evaluated
from pipeline.tasks.records import Outcomes


def write(path: Path, outcomes: Outcomes) -> File:
    """Write the outcomes to `path`, and return its record."""
    with path.open("wb") as stream:
        for field in outcomes:
            np.save(stream, field)
    return File.at(path)


def read(evaluated: Evaluated) -> Outcomes:
    """Return the outcomes from which a score was computed."""
    with evaluated.outcomes.path.open("rb") as stream:
        return Outcomes(*(np.load(stream) for _ in Outcomes._fields))


def of_photos(outcomes: Outcomes, rows: np.ndarray) -> Outcomes:
    """Return the outcomes of only some photos, which `rows` selects."""
    return outcomes._replace(**{name: field[rows] for name, field in outcomes._asdict().items() if np.ndim(field)})


def on_shared_photos(first: Outcomes, second: Outcomes) -> tuple[Outcomes, Outcomes]:
    """Return two models' outcomes on one sample, without any photo that only one of them took for a copy."""
    return of_photos(first, np.isin(first.places, second.places)), of_photos(
        second, np.isin(second.places, first.places)
    )

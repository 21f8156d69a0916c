"""Take a first pass from an earlier score, if another way to run the same network has answered the same photos."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from pipeline.evaluation import outcome_file
from pipeline.evaluation.inference import rechecks, streams
from pipeline.evaluation.inference.answers import ANSWER
from pipeline.evaluation.passes import Answered, Method
from pipeline.evaluation.pixels import batches
from pipeline.evaluation.pixels.feed import Feed
from pipeline.evaluation.pixels.prefetch import Loaded
from pipeline.evaluation.records import Evaluated

# This bounds the root mean square of a photo's differences. Two libraries' resizing stays well below half a level.
_LEVELS_OF_ROUNDING = 0.5
_CPU = torch.device("cpu")


class Earlier(NamedTuple):
    """An earlier score, and the pixels that it was computed from unless they are certain to be the same."""

    evaluated: Evaluated
    feed: Feed | None


def first_pass(earlier: Earlier, photos: Iterable[Loaded], collate: batches.Collate) -> Answered | None:
    """Return the earlier answers, or None if most are close calls. All `photos` are consumed.

    A photo whose pixels differ from the earlier ones by more than rounding becomes a close call.
    """
    if earlier.feed is None:
        differs = np.array([False for _ in photos])
    else:
        differs = _differences(photos, collate, earlier.feed) > _LEVELS_OF_ROUNDING
    outcomes = outcome_file.read(earlier.evaluated)
    answers = np.zeros(len(differs), ANSWER)  # A copy was dropped from the outcomes, and so has a gap of 0 too.
    answers[outcomes.places] = outcomes.answers
    answers["gap"][differs], answers["exact"] = 0, False
    score = earlier.evaluated.score
    if (answers["gap"] < rechecks.MARGINS[score.precision]).mean() > rechecks.MOST_CLOSE_CALLS:
        return None
    return Answered(answers, Method(score.forward, score.precision, score.device))


def _differences(photos: Iterable[Loaded], collate: batches.Collate, earlier: Feed) -> np.ndarray:
    """Return by how many levels of 255 each photo's input differs from its earlier one."""
    steps = earlier.steps
    assert steps
    levels = 255 * torch.tensor(steps.std).view(3, 1, 1)

    def difference(pair: tuple[Loaded, Loaded]) -> float:
        ours, theirs = collate(pair[:1], _CPU), batches.normalised(steps, [pair[1].data], _CPU)
        return float(((ours - theirs) * levels).square().mean().sqrt()) if ours.shape == theirs.shape else np.inf

    return np.fromiter(streams.on_every_core(difference, zip(photos, earlier.all(), strict=True)), float)

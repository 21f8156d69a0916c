"""Rerun close calls in fp32, so that a cheaper first pass, such as one in half precision, reports the same answers.

A sample of the other photos is spot-checked in fp32, and any doubt widens the margin that defines a close call.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pipeline.evaluation.inference.answers import Answers
from pipeline.evaluation.records import Rechecks

# These are the initial margins, in logits. A first pass in fp32 is that of another runtime, or of other pixels.
MARGINS = {"int8": 1.0, "bf16": 0.25, "fp16": 0.05, "fp32": 0.05}
MOST_CLOSE_CALLS = 0.5  # With a larger share, the errors are too large to trust the rest, and nothing is saved.
# These are the margin at which rechecks usually end, and the share of close calls that undoes its gain.
_ECONOMY = {"int8": (2.5, 0.25), "bf16": (0.5, 0.4), "fp16": (0.1, 0.4)}

type Indices = NDArray[np.int64]


def would_pay(exact: Answers, precision: str, quick: Answers | None = None) -> bool:
    """Return whether a first pass would leave few enough close calls, judged by a few photos' answers in fp32.

    `quick` has that pass's answers for the same photos. Without them, its usual errors are assumed.
    """
    usual_margin, break_even = _ECONOMY[precision]
    # The margin ends at about three times the largest error among a few photos, since errors have a long tail.
    margin = usual_margin if quick is None else max(MARGINS[precision], 3 * _largest_error(quick, exact))
    return bool((exact["gap"] < margin).mean() <= break_even)


def recheck_in_fp32(
    quick: Answers, order: Indices, precision: str, exact: Callable[[Indices], Answers], known: Answers | None = None
) -> tuple[Answers, Rechecks]:
    """Return the first pass's answers `quick` with every doubtful one recomputed in fp32, and a record of that work.

    `order` is the seeded order in which photos are drawn for spot checks. `exact` returns the fp32 answers for an
    ascending array of photo indices. `known` has those of the first few photos, which count as further spot checks.
    """
    answers, gaps = quick.copy(), quick["gap"]
    spot_checked = np.zeros(len(quick), bool)
    if known is not None:
        answers[: len(known)], spot_checked[: len(known)] = known, True
    margin, draw_more = MARGINS[precision], True
    while True:
        rerun = gaps < margin
        fell_back = rerun.mean() > MOST_CLOSE_CALLS
        candidates = order[~(rerun | answers["exact"])[order]]
        drawn = candidates[: min(256, max(24, len(quick) // 50)) if draw_more else 0]
        spot_checked[drawn] = not fell_back
        if len(pending := np.flatnonzero((rerun | spot_checked | fell_back) & ~answers["exact"])):
            answers[pending] = exact(pending)

        changed = (answers["top"][:, 0] != quick["top"][:, 0]) | (answers["in_top5"] != quick["in_top5"])
        # Errors have a long tail, so the margin stays well clear of the largest seen, and of every changed answer.
        needed = max(2 * _largest_error(quick[spot_checked], answers[spot_checked]), 3 * gaps[changed].max(initial=0))
        if fell_back or needed <= margin:
            return answers, Rechecks(
                margin=round(float(margin), 3),
                rerun=int((answers["exact"] & ~spot_checked).sum()),
                audited=int(spot_checked.sum()),
                changed=int(changed.sum()),
                fell_back=bool(fell_back),
            )
        # Widen the margin. If a spot check found a changed answer, draw new ones too.
        margin, draw_more = needed, changed[drawn].any()


def _largest_error(quick: Answers, exact: Answers) -> float:
    """Return the most that the first pass changed the difference between two of a photo's leading logits."""
    same = (quick["top"][:, :, None] == exact["top"][:, None, :]) & (quick["top"][:, :, None] >= 0)
    with np.errstate(invalid="ignore"):  # a small head is padded with infinities
        moved = quick["logits"][:, :, None] - exact["logits"][:, None, :]
    spread = moved.max((1, 2), where=same, initial=-np.inf) - moved.min((1, 2), where=same, initial=np.inf)
    return float(spread.max(initial=0, where=exact["finite"]))

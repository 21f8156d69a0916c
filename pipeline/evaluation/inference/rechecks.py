"""Makes answers in half precision fp32's: reruns the close calls, audits the rest, and widens on any doubt."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pipeline.evaluation.inference.answers import Answers
from pipeline.evaluation.records import Rechecks

MIN_PHOTOS = 128  # below this, the audit costs more than half precision saves
MARGINS = {"bf16": 0.25, "fp16": 0.05}  # in logits, to start with; fp16 has three more bits

type Places = NDArray[np.int64]


def settle(
    quick: Answers, order: Places, precision: str, exact: Callable[[Places], Answers]
) -> tuple[Answers, Rechecks]:
    """`order` is the seeded order in which photos are audited. `exact` answers for ascending places in fp32."""
    answers, gaps = quick.copy(), quick["gap"]
    audited = np.zeros(len(quick), bool)
    margin, draw = MARGINS[precision], True
    while True:
        rerun = gaps < margin
        fell_back = rerun.mean() > 0.5  # then the errors are too large to trust the rest
        drawn = order[~(rerun | answers["exact"])[order]][: min(256, max(24, len(quick) // 50)) if draw else 0]
        audited[drawn] = not fell_back
        if len(places := np.flatnonzero((rerun | audited | fell_back) & ~answers["exact"])):
            answers[places] = exact(places)

        changed = (answers["top"][:, 0] != quick["top"][:, 0]) | (answers["in_top5"] != quick["in_top5"])
        # Errors have a long tail, so the margin stays well clear of the largest seen, and of every changed answer.
        needed = max(2 * _largest_error(quick[audited], answers[audited]), 3 * gaps[changed].max(initial=0))
        if fell_back or needed <= margin:
            return answers, Rechecks(
                margin=round(float(margin), 3),
                rerun=int((answers["exact"] & ~audited).sum()),
                audited=int(audited.sum()),
                changed=int(changed.sum()),
                fell_back=bool(fell_back),
            )
        margin, draw = needed, changed[drawn].any()


def _largest_error(quick: Answers, exact: Answers) -> float:
    """The most that the distance between two of a photo's leading classes moved."""
    same = (quick["top"][:, :, None] == exact["top"][:, None, :]) & (quick["top"][:, :, None] >= 0)
    with np.errstate(invalid="ignore"):  # a small head is padded with infinities
        moved = quick["logits"][:, :, None] - exact["logits"][:, None, :]
    spread = moved.max((1, 2), where=same, initial=-np.inf) - moved.min((1, 2), where=same, initial=np.inf)
    return float(spread.max(initial=0, where=exact["finite"]))

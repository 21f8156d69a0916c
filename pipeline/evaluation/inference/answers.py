"""Keep of each photo's outputs what its task needs: a few bytes for one class among many, and otherwise all."""

import numpy as np
import torch
from numpy.typing import NDArray

KEPT = 6  # the top 5, and the class that would enter it next

ANSWER = np.dtype(
    [
        ("top", np.int32, KEPT),  # the leading classes, padded with -1 if the model has fewer
        ("logits", np.float32, KEPT),  # of those classes
        ("probability", np.float32),  # of the top-1 class
        ("in_top5", np.bool_),
        ("gap", np.float32),  # the smallest change in logits that could alter the top-1 answer or `in_top5`
        ("finite", np.bool_),
        ("exact", np.bool_),  # computed in fp32
    ]
)
type Answers = NDArray[np.void]


def summarise(logits: torch.Tensor, truths: NDArray[np.int64], *, exact: bool) -> Answers:
    """Return one `ANSWER` per row of `logits`.

    `truths` holds the index of each photo's correct output, or -1 if it has none. `exact` says that the logits were
    computed in fp32.
    """
    logits = logits.float()
    classes = logits.shape[1]
    padded = torch.nn.functional.pad(logits, (0, max(0, KEPT - classes)), value=-torch.inf)
    values, top = padded.topk(KEPT)
    true_class = torch.from_numpy(truths).to(logits.device)[:, None]
    true_logit = logits.gather(1, true_class.clamp(min=0))[:, 0]
    in_top5 = (top[:, :5] == true_class).any(1)
    # How far the true class is from leaving the top 5, or from entering it.
    top5_gap = torch.where(in_top5, true_logit - values[:, 5], values[:, 4] - true_logit)
    top5_gap = top5_gap.masked_fill(true_class[:, 0] < 0, torch.inf)
    finite = logits.isfinite().all(1)
    fields = {
        "top": top.masked_fill(top >= classes, -1),
        "logits": values,
        "probability": logits.softmax(1).amax(1),
        "in_top5": in_top5,
        "gap": torch.minimum(values[:, 0] - values[:, 1], top5_gap).masked_fill(~finite, 0),
        "finite": finite,
    }
    answers = np.empty(len(logits), ANSWER)
    for name, column in fields.items():
        answers[name] = column.cpu().numpy()
    answers["exact"] = exact
    return answers


def in_full(outputs: torch.Tensor) -> Answers:
    """Return a record with all of each photo's fp32 outputs, for a task that needs more than the best ones."""
    answers = np.empty(
        len(outputs), [("outputs", np.float32, outputs.shape[1:]), ("finite", np.bool_), ("exact", np.bool_)]
    )
    answers["outputs"] = outputs.float().cpu().numpy()
    answers["finite"], answers["exact"] = np.isfinite(answers["outputs"]).all(1), True
    return answers

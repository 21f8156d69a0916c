"""What is kept of each photo's logits: a fixed few bytes, however large the head."""

import numpy as np
import torch
from numpy.typing import NDArray

KEPT = 6  # the top 5, and the class that would enter it next

ANSWER = np.dtype(
    [
        ("top", np.int32, KEPT),  # -1 where the head is smaller
        ("logits", np.float32, KEPT),
        ("probability", np.float32),
        ("in_top5", np.bool_),
        ("gap", np.float32),  # the least change that could alter the top-1 answer or `in_top5`
        ("finite", np.bool_),
        ("exact", np.bool_),  # computed in fp32
    ]
)
type Answers = NDArray[np.void]


def summarise(logits: torch.Tensor, truths: NDArray[np.int64], *, exact: bool) -> Answers:
    """`truths` holds each photo's right output, or -1."""
    logits = logits.float()
    classes = logits.shape[1]
    padded = torch.nn.functional.pad(logits, (0, max(0, KEPT - classes)), value=-torch.inf)
    values, top = padded.topk(KEPT)
    right = torch.from_numpy(truths).to(logits.device)[:, None]
    own = logits.gather(1, right.clamp(min=0))[:, 0]
    in_top5 = (top[:, :5] == right).any(1)
    to_the_edge = torch.where(in_top5, own - values[:, 5], values[:, 4] - own).masked_fill(right[:, 0] < 0, torch.inf)
    finite = logits.isfinite().all(1)
    fields = {
        "top": top.masked_fill(top >= classes, -1),
        "logits": values,
        "probability": logits.softmax(1).amax(1),
        "in_top5": in_top5,
        "gap": torch.minimum(values[:, 0] - values[:, 1], to_the_edge).masked_fill(~finite, 0),
        "finite": finite,
    }
    answers = np.empty(len(logits), ANSWER)
    for name, column in fields.items():
        answers[name] = column.cpu().numpy()
    answers["exact"] = exact
    return answers

"""Parse logs that consist of records: JSON lines, and the Transformers Trainer's state."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any

from pydantic_core import from_json

from pipeline.core.progress import log
from pipeline.training.history import History, in_percent
from pipeline.training.text_logs import DETECTION, OLD_FRACTIONS, segmentation_scores

type Row = dict[str, Any]

_TRAINER_FRACTIONS = re.compile(r"(?i)accuracy|f1|precision|recall|iou|auc|_ma[pr](_|$)|top_?[15]|acc[_@]?[15]?$")


def read(data: bytes) -> History | None:
    """Return the history in `data`, or None if it is in none of these formats."""
    start = re.sub(rb"^(\s*(#|//).*)*\s*", b"", data[:100_000])
    if start.startswith(b"{"):
        if b'"log_history"' in start:
            return _trainer(data)
        for pattern, reader in _JSON_LINES:
            if pattern.search(data):
                return reader(data)
    return None


def _rows(data: bytes) -> Iterator[Row]:
    """Yield the JSON object on each line, and warn of lines that do not parse."""
    broken = []
    for number, line in enumerate(data.split(b"\n"), 1):
        if line.lstrip().startswith(b"{"):
            try:
                yield from_json(line)
            except ValueError:  # cut short when the run was killed
                broken.append(number)
    if broken:
        log.warning("Lines that are not valid JSON are left out: %d, first line %d.", len(broken), broken[0])


def _numbers(row: Row, *prefixes: str) -> dict[str, float]:
    """Return the row's numeric fields. With `prefixes`, return only those whose names start with one."""
    found = {}
    for name, value in row.items():
        if name.startswith(prefixes or ""):
            with suppress(ValueError, TypeError):  # some forks write numbers as strings; other strings are skipped
                found[name.strip()] = float(value)
    return found


def _deit(data: bytes) -> History:
    """Parse the JSON lines of DeiT's and ConvNeXt's scripts, which write one row per epoch."""
    history, losses = History("deit-json"), {}
    for row in _rows(data):
        if (epoch := row.get("epoch")) is not None:
            history.advance_to(epoch := int(epoch))
            if row.get("train_loss") is not None:
                losses[epoch] = float(row["train_loss"])
        history.add_scores(epoch, _numbers(row, "test_", "val_", "ema_"))
    history.add_loss("average", losses)
    return history


def _mmcv(data: bytes) -> History:
    """Parse mmcv's JSON lines.

    On a training row, `iter` counts within the epoch, or through the whole run if that is iteration-based.
    """
    by_iter = b"IterBasedRunner" in data or (b"EpochBasedRunner" not in data and b'"decode' in data)
    history, step, losses = History("openmmlab-json", "iter" if by_iter else "epoch"), None, {}
    config = re.search(rb"evaluation = dict\([^()]{0,500}?\binterval=([1-9][0-9]*)", data)
    interval = int(config[1]) if config else 0
    stride, late = 0, 0  # the distance between training rows, and that from one to the last validation
    for row, following in pairwise(chain(_rows(data), [{}])):
        if row.get("mode") == "train":
            history.advance_to(reached := row[history.unit])
            stride, step = reached - step if step and reached > step else stride, reached
            if "loss" in row:
                losses[row.get("epoch", 1), row["iter"]] = float(row["loss"])
            if "mIoU" in row:  # some versions of mmcv put the validation scores in the training row
                history.add_scores(step, segmentation_scores(_numbers(row)))
        elif row.get("mode") == "val":
            at = step if by_iter else row["epoch"]
            if by_iter and step is not None:
                late = _lateness(row, following, step, stride or step, interval, late)
                at = step + late
            history.add_scores(at, in_percent(_numbers(row), OLD_FRACTIONS))
        elif row.get("mode") == "test":
            history.add_scores(None, in_percent(_numbers(row), OLD_FRACTIONS))
    per_epoch = max((iteration for _, iteration in losses), default=0) or 1
    history.add_loss("current", {i if by_iter else e - 1 + i / per_epoch: loss for (e, i), loss in losses.items()})
    return history


def _lateness(row: Row, following: Row, trained: int, stride: int, interval: int, before: int) -> int:
    """Return how many iterations a validation of mmcv lies after the last training row, which is at `trained`.

    It may have replaced a training row, and so be up to one `stride` late. The row's own `iter` is the iteration in
    some versions, and the number of batches in others. Without the config's `interval` between validations, the gap to
    the `following` row tells, and at the log's end the validation is as late as the one `before`.
    """
    if interval and -trained % interval <= stride:
        return -trained % interval
    if isinstance(stated := row.get("iter"), int) and 0 <= stated - trained <= stride:
        return stated - trained
    if following.get("mode") != "train":
        return before
    return stride if following.get("iter") == trained + 2 * stride else 0


def _mmengine(data: bytes) -> History:
    """Parse mmengine's JSON lines.

    On a training row, `step` is the iteration. On a validation row it is the epoch, if the training rows have epochs.
    """
    history, losses, per_epoch = History("openmmlab-json", "epoch" if b'"epoch":' in data else "iter"), {}, 1
    for row in _rows(data):
        if "lr" in row or "memory" in row:
            step, epoch = row["step"], row.get("epoch")
            history.advance_to(epoch or step)
            if epoch and step > epoch * per_epoch:
                per_epoch = -(-step // epoch)  # rounded up: the fewest iterations per epoch that fit every row
            if "loss" in row:
                losses[step] = float(row["loss"])
        else:
            history.add_scores(None if history.last is None else row.get("step"), in_percent(_numbers(row), DETECTION))
    history.add_loss("current", {step / per_epoch: loss for step, loss in losses.items()})
    return history


# Each reader, after a pattern that identifies its logs. The first match wins.
_JSON_LINES = (
    (re.compile(rb'"mode": ?"(train|val|test)"'), _mmcv),
    (re.compile(rb'"(train_loss|test_acc1|val_acc1)":'), _deit),
    (re.compile(rb'"data_time":|"(accuracy|coco)/|"mIoU":'), _mmengine),
)


def _trainer(data: bytes) -> History:
    """Parse the `log_history` in a `trainer_state.json`, which may be cut short."""
    history, ended, losses = History("trainer", "iter"), False, {}
    for row in from_json(data[: data.rfind(b"}") + 1] or b"{}", allow_partial=True).get("log_history", []):
        step = row["step"]
        # After training, the Trainer may reload the best weights, so a later score is not credited to the last step.
        ended = "train_runtime" in row or (ended and "loss" not in row)
        history.advance_to(step)
        if row.get("loss") is not None:
            losses[step] = float(row["loss"])
        history.add_scores(None if ended else step, in_percent(_numbers(row, "eval_"), _TRAINER_FRACTIONS))
        history.add_scores(None, in_percent(_numbers(row, "test_"), _TRAINER_FRACTIONS))
    history.add_loss("current", losses)
    return history

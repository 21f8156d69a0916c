"""Logs that are records: JSON lines, the Trainer's state and timm's `summary.csv`."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from pipeline.core.errors import InputError
from pipeline.core.progress import log
from pipeline.training.history import History, in_percent
from pipeline.training.text_logs import DETECTION, OLD_FRACTIONS, segmentation_scores

type Row = dict[str, Any]

_TRAINER_FRACTIONS = re.compile(r"(?i)accuracy|f1|precision|recall|iou|auc|_ma[pr](_|$)|top_?[15]|acc[15]?$")
_HEADER = re.compile(rb'(?im)^(?=.*\bepoch\b)(?=.*\b(?:eval|train)[_ ])[\w "]+([,;\t|])[\w ",;\t|]+$')
_KEPT = ("eval_", "train_loss")


def read(data: bytes) -> History | None:
    start = re.sub(rb"^(\s*(#|//).*)*\s*", b"", data[:100_000])
    if start.startswith(b"{"):
        if b'"log_history"' in start:
            return _trainer(data)
        for sign, reader in _JSON_LINES:
            if sign.search(data):
                return reader(data)
    elif header := _HEADER.search(b"\n".join(line[:2000] for line in start.split(b"\n", 20)[:20])):
        return _timm(data, header[1].decode())
    return None


def _rows(data: bytes) -> Iterator[Row]:
    broken = []
    for number, line in enumerate(data.split(b"\n"), 1):
        if line[:1] == b"{" or line.lstrip()[:1] == b"{":
            try:
                yield from_json(line)
            except ValueError:  # cut short when the run was killed
                broken.append(number)
    if broken:
        log.warning("Lines that are no whole JSON are left out: %d, first line %d.", len(broken), broken[0])


def _numbers(row: Row, *prefixes: str) -> dict[str, float]:
    found = {}
    for name, value in row.items():
        if name.startswith(prefixes or ""):
            with suppress(ValueError, TypeError):  # some forks write numbers as text, but not all text is one
                found[name.strip()] = float(value)
    return found


def _deit(data: bytes) -> History:
    history, losses = History("deit-json"), {}
    for row in _rows(data):
        if (epoch := row.get("epoch")) is not None:
            history.reach(epoch := int(epoch))
            if row.get("train_loss") is not None:
                losses[epoch] = float(row["train_loss"])
        history.validate(epoch, _numbers(row, "test_", "val_", "ema_"))
    history.add_loss("average", losses)
    return history


def _mmcv(data: bytes) -> History:
    """`iter` counts within the epoch, or else through the run. On a validation row it counts batches."""
    by_iter = b"IterBasedRunner" in data or (b"EpochBasedRunner" not in data and b'"decode' in data)
    history, step, losses = History("openmmlab-json", "iter" if by_iter else "epoch"), None, {}
    for row in _rows(data):
        if row.get("mode") == "train":
            history.reach(step := row[history.unit])
            if "loss" in row:
                losses[row.get("epoch", 1), row["iter"]] = float(row["loss"])
            if "mIoU" in row:  # as in the printed log
                history.validate(step, segmentation_scores(_numbers(row)))
        elif row.get("mode") in ("val", "test"):
            at = None if row["mode"] == "test" else step if by_iter else row["epoch"]
            history.validate(at, in_percent(_numbers(row), OLD_FRACTIONS))
    per_epoch = max((iteration for _, iteration in losses), default=0) or 1
    history.add_loss("current", {i if by_iter else e - 1 + i / per_epoch: loss for (e, i), loss in losses.items()})
    return history


def _mmengine(data: bytes) -> History:
    """`step` is the iteration on a training row. On a validation row it is the epoch, if training rows have one."""
    history, losses, per_epoch = History("openmmlab-json", "epoch" if b'"epoch":' in data else "iter"), {}, 1
    for row in _rows(data):
        if "lr" in row or "memory" in row:
            step, epoch = row["step"], row.get("epoch")
            history.reach(epoch or step)
            if epoch and step > epoch * per_epoch:
                per_epoch = -(-step // epoch)  # the fewest that fit every row
            if "loss" in row:
                losses[step] = float(row["loss"])
        else:
            history.validate(None if history.last is None else row.get("step"), in_percent(_numbers(row), DETECTION))
    history.add_loss("current", {step / per_epoch: loss for step, loss in losses.items()})
    return history


_JSON_LINES = (
    (re.compile(rb'"mode": ?"(train|val|test)"'), _mmcv),
    (re.compile(rb'"(train_loss|test_acc1|val_acc1)":'), _deit),
    (re.compile(rb'"data_time":|"(accuracy|coco)/|"mIoU":'), _mmengine),
)


def _trainer(data: bytes) -> History:
    history, ended, losses = History("trainer", "iter"), False, {}
    for row in from_json(data[: data.rfind(b"}") + 1] or b"{}", allow_partial=True).get("log_history", []):
        step = row["step"]
        # An evaluation after the end may be of the best weights, loaded again, and not of the last step's.
        ended = "train_runtime" in row or (ended and "loss" not in row)
        history.reach(step)
        if row.get("loss") is not None:
            losses[step] = float(row["loss"])
        history.validate(None if ended else step, in_percent(_numbers(row, "eval_"), _TRAINER_FRACTIONS))
        history.validate(None, in_percent(_numbers(row, "test_"), _TRAINER_FRACTIONS))
    history.add_loss("current", losses)
    return history


def _timm(data: bytes, separator: str) -> History:
    history, names, losses = History("timm"), [], {}
    for number, cells in enumerate(csv.reader(data.decode(errors="replace").split("\n"), delimiter=separator), 1):
        words = [cell.strip().lower() for cell in cells]
        if "epoch" in words:  # again after each resume, and then maybe with other columns
            names = [word.replace(" ", "_") for word in words]
            continue
        # A short row was cut, maybe within its last number.
        row = dict(zip(names, words if len(words) >= len(names) else words[:-1], strict=False))
        if epoch := re.fullmatch(r"([0-9]+)([.,]0*)?", row.get("epoch", "")):
            if any(words[len(names) :]):
                raise InputError(f"Row {number} has more cells than the header.", "Save it with a point for decimals.")
            values = {name: _cell(text, number) for name, text in row.items() if text and name.startswith(_KEPT)}
            history.reach(step := int(epoch[1]))
            if "train_loss" in values:
                losses[step] = values.pop("train_loss")
            history.validate(step, {name: value for name, value in values.items() if name.startswith("eval_")})
    history.add_loss("average", losses)
    return history


def _cell(text: str, row: int) -> float:
    with suppress(ValueError):
        return float(text.replace(",", "."))
    raise InputError(f"In row {row}, {text[:40]!r} is no number.", "Correct it, or use the file as timm wrote it.")

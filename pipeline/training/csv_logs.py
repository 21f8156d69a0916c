"""Parse logs that are tables: timm's `summary.csv`, Lightning's `metrics.csv` and Ultralytics' `results.csv`."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from pipeline.core.errors import InputError
from pipeline.training.history import History, in_percent

type Row = dict[str, float]

_HEADER = re.compile(r'(?i)(?:^|[,;\t|])[ "]*(?:epoch|step)[ "]*(?:$|[,;\t|])')
_TIMM_COLUMN = re.compile(r"eval_.*|train_loss")
_VALIDATION = re.compile(r"(?i)(?<![a-z])(e?val(id(ation)?)?|dev)(?![a-z])")
_TEST = re.compile(r"(?i)(?<![a-z])test(?![a-z])")
_FRACTIONS = re.compile(
    r"(?i)^(?!.*loss).*(acc|top_?[15]|f1|precision|recall|iou|jaccard|dice|auc|auroc|(?<![a-z])ma[pr])"
)
_TRAINING_LOSS = re.compile(r"(?i)(train(ing)?[_/ .-]?)?loss([_/]train)?(_step|_epoch)?")
_ULTRALYTICS_NAMES = {
    "mAP50-95(B)": "bbox_mAP", "mAP50(B)": "bbox_mAP_50", "mAP50-95(M)": "segm_mAP", "mAP50(M)": "segm_mAP_50",
    "mAP_0.5:0.95": "bbox_mAP", "mAP_0.5": "bbox_mAP_50",
}  # fmt: skip


def read(data: bytes) -> History | None:
    """Return the history in `data`, or None if it is no table of these dialects.

    A spreadsheet may have changed the separator or the decimal mark, or put a title above the header.
    """
    for line in data[:100_000].decode(errors="replace").split("\n", 20)[:20]:
        if _HEADER.search(line):
            separator = max(",;\t|", key=line.count)
            if reader := _dialect({_title(cell) for cell in line.replace('"', "").split(separator)}):
                return reader(csv.reader(data.decode(errors="replace").split("\n"), delimiter=separator))
    return None


def _dialect(titles: set[str]) -> Callable[[Iterable[list[str]]], History] | None:
    """Return the reader for a table with these columns. Others' tables may count epochs or scores in another way."""
    titles = {title.lower() for title in titles}
    if "step" in titles:  # so has the Trainer's history when it is saved as a table
        return _lightning if "epoch" in titles and "eval_runtime" not in titles else None
    if any(title.startswith(("train/", "metrics/")) for title in titles) and "epoch" in titles:
        return _ultralytics if any(title.startswith("metrics/") for title in titles) else None
    others = titles - {"epoch", "lr", ""}
    is_timms = others == {"train_loss"} or any(re.match("eval_top[15]", title) for title in others)
    # The forks of timm's script for other tasks have other scores, but keep its loss and its prefixes.
    is_a_forks = "eval_loss" in others and all(re.match("(eval|train)_(?!acc)", title) for title in others)
    return _timm if is_timms or is_a_forks else None


def _title(cell: str) -> str:
    """Return a column's title, without what a spreadsheet's user may have done to its case and its underscores."""
    title = cell.strip().replace(" ", "_")
    return title.lower() if title.isupper() or title.istitle() else title


def _rows(table: Iterable[list[str]], wanted: Callable[[str], object]) -> Iterator[Row]:
    """Yield the numbers of each row below a header: its epoch, its step, and the columns that are `wanted`."""
    titles: list[str] = []
    read: set[str] = set()
    for number, cells in enumerate(table, 1):
        words = [cell.strip() for cell in cells]
        if "epoch" in map(str.lower, words):  # the header repeats after each resume, possibly with other columns
            titles = list(map(_title, words))
            read = {"epoch", "step", *filter(wanted, titles)}
            continue
        # A short row was cut off, possibly within its last number, so that cell is dropped.
        row = dict(zip(titles, words if len(words) >= len(titles) else words[:-1], strict=False))
        if re.fullmatch(r"[0-9]+([.,]0*)?", row.get("epoch") or row.get("step", "")):
            if any(words[len(titles) :]):
                raise InputError(f"Row {number} has more cells than the header.", "Save it with a point for decimals.")
            yield {title: _cell(text, number) for title, text in row.items() if text and title in read}


def _cell(text: str, row: int) -> float:
    """Return the number in a cell, which may have a decimal comma."""
    with suppress(ValueError):
        return float(text.replace(",", "."))
    raise InputError(f"In row {row}, {text[:40]!r} is not a number.", "Correct it, or use the file as it was written.")


def _timm(table: Iterable[list[str]]) -> History:
    """Parse timm's `summary.csv`, whose scores are in percent."""
    history, losses = History("timm"), {}
    for row in _rows(([cell.lower() for cell in cells] for cells in table), _TIMM_COLUMN.fullmatch):
        history.advance_to(epoch := int(row.pop("epoch")))
        if "train_loss" in row:
            losses[epoch] = row.pop("train_loss")
        history.add_scores(epoch, row)
    history.add_loss("average", losses)
    return history


def _ultralytics(table: Iterable[list[str]]) -> History:
    """Parse Ultralytics' `results.csv`, whose scores are fractions and whose loss may come in parts."""
    history, losses = History("ultralytics"), {}
    for row in _rows(table, lambda title: title.startswith(("train/", "val/", "metrics/"))):
        history.advance_to(epoch := int(row["epoch"]))
        if parts := [value for title, value in row.items() if title.startswith("train/")]:
            losses[epoch] = sum(parts)
        scores = {
            _ULTRALYTICS_NAMES.get(name := title.removeprefix("metrics/"), name): value
            for title, value in row.items()
            if not title.startswith("train/")
        }
        history.add_scores(epoch, in_percent(scores, _FRACTIONS))
    history.add_loss("average", losses)
    return history


def _lightning(table: Iterable[list[str]]) -> History:
    """Parse the `metrics.csv` of Lightning's CSVLogger, whose columns have whatever names the module logged."""
    rows = list(_rows(table, lambda t: _VALIDATION.search(t) or _TEST.search(t) or _TRAINING_LOSS.fullmatch(t)))
    titles = list(dict.fromkeys(title for row in rows for title in row))
    # The module chooses the scale. Only the whole column tells a fraction from a score that starts below 1%.
    fractions = {t for t in titles if _FRACTIONS.search(t) and not any(row.get(t, 0) > 1 for row in rows)}
    # The `_step` twin of a score is that of one batch, and its row counts batches.
    scored = {title: title.removesuffix("_epoch") for title in titles if not title.endswith("_step")}
    validations = [title for title in scored if _VALIDATION.search(title)]
    tests = [title for title in scored if _TEST.search(title) and title not in validations]

    def scores(row: Row, columns: list[str]) -> dict[str, float]:
        return {scored[t]: round(100 * row[t], 10) if t in fractions else row[t] for t in columns if t in row}

    rows = [row for row in rows if "epoch" in row and "step" in row]  # learning rates come without an epoch
    loss = min(filter(_TRAINING_LOSS.fullmatch, titles), key=lambda title: title.endswith("_step"), default="")
    trained = _of_training([row for row in rows if loss in row or scores(row, validations)], loss)
    validated = {(row["epoch"], row["step"]) for row in trained if scores(row, validations)}
    # With several validations in an epoch, only the iteration tells their checkpoints apart.
    by_iter = len(validated) > len({epoch for epoch, _ in validated})
    history, losses = History("lightning", "iter" if by_iter else "epoch"), defaultdict(list)
    for row in trained:
        # A checkpoint's name counts the finished iterations, and the log numbers them from 0.
        history.advance_to(step := int(row["step"]) + 1 if by_iter else int(row["epoch"]))
        history.add_scores(step, scores(row, validations))
        if loss in row:
            losses[step].append(row[loss])
    in_training = set(map(id, trained))
    for row in rows:
        history.add_scores(None, scores(row, tests if id(row) in in_training else validations + tests))
    history.add_loss("average", {step: sum(values) / len(values) for step, values in losses.items()})
    return history


def _of_training(rows: list[Row], loss: str) -> list[Row]:
    """Return Lightning's rows without those of `trainer.validate`, which may score any weights.

    Before training, such a row has the step 0. After it, the row has the next epoch and the next step.
    """
    if not any(row["step"] > row["epoch"] for row in rows):  # where an epoch is one step, training's rows look alike
        return rows
    moments, epoch, step = {(row["epoch"], row["step"]) for row in rows}, rows[-1]["epoch"], rows[-1]["step"]
    outside = {(0, 0), (epoch, step)} if (epoch - 1, step - 1) in moments else {(0, 0)}
    return [row for row in rows if loss in row or (row["epoch"], row["step"]) not in outside]

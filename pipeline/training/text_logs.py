"""Logs that are printed lines. A dialect is a pattern for its training lines, and a table of its other lines."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from heapq import merge
from itertools import batched, chain

from pydantic_core import from_json

from pipeline.training.history import History, in_percent
from pipeline.training.records import Unit, WeightsKind

# Each pattern starts with plain text, which is searched for many times as fast as anything else.
_NUMBER = rb"(-?(?:(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?+(?:e[-+]?[0-9]+)?+|nan|inf))"  # but for these two, as in JSON
_COUNT = rb" *+([1-9][0-9]*+|0)"
_UP_TO_LOSS = rb".{0,1500}loss(?<=\sloss)"  # bounded, so that a file without line ends is read in linear time

DETECTION = re.compile(r"(^|/)(bbox_|segm_)?(m?AP|AR)(?![a-z])(?<!multi-label/mAP)")
OLD_FRACTIONS = re.compile(
    r"^(bbox_|segm_)m?AP|^(AP|AR@)[0-9]|^(aAcc|m?(IoU|Acc|Dice|Fscore|Precision|Recall))($|\.)|^mAP$"
)


@dataclass
class _Reading:
    history: History
    step: int | None = None  # that has been trained since the last start
    evaluations: list[dict[str, float]] = field(default_factory=list)  # since then, in order
    kinds: list[WeightsKind | None] = field(default_factory=list)  # of each, where a later line says

    def trained(self, step: int | None) -> None:
        """Settles the evaluations so far, since no later line can be about them."""
        taken: set[WeightsKind] = set()
        for scores, stated in zip(self.evaluations, self.kinds, strict=True):
            # VMamba prints both alike, and the line that tells them apart may be cut off.
            kind: WeightsKind = stated or ("ema" if "raw" in taken and self.history.scores["ema"] else "raw")
            self.history.validate(None if kind in taken else self.step, scores, kind)
            taken.add(kind)
        self.step, self.evaluations, self.kinds = step, [], []
        if step is not None:
            self.history.reach(step)


type Handler = Callable[[_Reading, re.Match[bytes]], None]


@dataclass(frozen=True)
class Dialect:
    name: str
    signs: tuple[bytes, ...]  # a log holds at least one
    unit: Unit
    first: int  # the number of the first epoch
    training: bytes  # groups: the epoch if that is the unit, the iteration, their number, the loss, and its average
    lines: dict[bytes, Handler]


def _started(reading: _Reading, line: re.Match[bytes]) -> None:
    reading.trained(None)


def _reached(reading: _Reading, line: re.Match[bytes]) -> None:
    reading.trained(int(line[1]))


def _epoch_ended(reading: _Reading, line: re.Match[bytes]) -> None:
    if epoch := re.search(rb"Epoch: \[([0-9]+)$", line.string[max(0, line.start() - 20) : line.start()]):
        _reached(reading, epoch)


def _evaluated(reading: _Reading, line: re.Match[bytes]) -> None:
    pairs = re.findall(rb"([A-Za-z][^\s:]*):? +" + _NUMBER + rb"(?![^\s,%])", line[0][2:])
    if scores := {name.decode(errors="replace"): float(value) for name, value in pairs}:
        reading.evaluations.append(scores)
        reading.kinds.append(None)


def _about_the_last(reading: _Reading, line: re.Match[bytes]) -> None:
    named = line.string[max(0, line.start() - 5) : line.end()]  # some write "EMA" first
    # After the only evaluation, a line about the EMA's maximum is just a running figure.
    if len(reading.kinds) > line[0].startswith(b"ax ") and re.search(rb"(?i)(?<![a-z])ema(?![a-z])", named):
        reading.kinds[-1] = "ema"


def _openmmlab(reading: _Reading, line: re.Match[bytes]) -> None:
    mode, brackets, text = line.groups()
    if b"eta: " in text:  # progress
        return
    scores = dict(_pairs(text))
    # Only mmengine counts batches as done/all, and only before it were segmentation scores fractions.
    scores = in_percent(scores, DETECTION if b"/" in brackets else OLD_FRACTIONS)
    epoch = re.match(rb"\[ *([0-9]+)\]\[", brackets) if reading.history.unit == "epoch" else None
    reading.history.validate(None if mode == b"test" else int(epoch[1]) if epoch else reading.step, scores)


def _scores_in_training(reading: _Reading, line: re.Match[bytes]) -> None:
    """Some versions of mmcv print a validation's scores within that iteration's training line."""
    start = line.string[max(0, line.start() - 1500) : line.start()].rpartition(b"\n")[2]
    if header := re.search(rb"Iter \[([0-9]+)/", start):
        _reached(reading, header)
        reading.history.validate(reading.step, segmentation_scores(dict(_pairs(start[header.end() :] + line[0]))))


def segmentation_scores(row: dict[str, float]) -> dict[str, float]:
    return in_percent({name: value for name, value in row.items() if OLD_FRACTIONS.search(name)}, OLD_FRACTIONS)


def _pairs(text: bytes) -> Iterator[tuple[str, float]]:
    # Some versions of mmengine put nothing between a value and the next name.
    for name, value, more in re.findall(rb"([^:,\t]{1,200}): " + _NUMBER + rb"((?: -?[0-9][0-9.]*)*)", text):
        if not more:  # else it is a row to copy and paste
            yield name.rstrip().rpartition(b"  ")[2].strip().decode(errors="replace"), float(value)


_ITERATION = rb"\[" + _COUNT + rb"/" + _COUNT + rb"\]"
_WITH_AVERAGE = rb" ++" + _NUMBER + rb" \(" + _NUMBER + rb"\)"
_ACCURACY: dict[bytes, Handler] = {
    rb"\* Acc@1.{0,1500}": _evaluated,
    rb"Accuracy of the .{0,30}": _about_the_last,
    rb"ax (?i:acc|ema).{0,20}": _about_the_last,
    rb"Resum(?:ing|e checkpoint)": _started,
}
_MM_LOSS = _ITERATION + _UP_TO_LOSS + rb": " + _NUMBER + rb"(?![^\s,])"
_MM_SCORES = rb"\((val|test)\) +((?:\[[ 0-9/]+\])+)(.*)"

DIALECTS = (
    Dialect(
        "swin",
        (b"Train: [", b"Test: [0/"),
        "epoch",
        0,
        rb"Train: \[" + _COUNT + rb"/[0-9]+\]" + _ITERATION + _UP_TO_LOSS + _WITH_AVERAGE,
        _ACCURACY | {rb"Full config saved": _started, rb"EPOCH ([0-9]+) training takes": _reached},
    ),
    Dialect(
        "deit",
        (b"Epoch: [", b"* Acc@1"),
        "epoch",
        0,
        rb"Epoch: \[" + _COUNT + rb"\] ++" + _ITERATION + _UP_TO_LOSS + rb":" + _WITH_AVERAGE,
        _ACCURACY | {rb"Namespace\(": _started, rb"\] Total time": _epoch_ended},
    ),
    Dialect(
        "openmmlab",
        (b"Iter(train)", b"- Iter [", b"Iter(val)", b"Iter(test)"),
        "iter",
        0,
        rb"Iter(?:\(train\))? +" + _MM_LOSS,
        {rb"Iter" + _MM_SCORES: _openmmlab, rb"Epoch" + _MM_SCORES: _openmmlab}
        | {rb"Saving checkpoint at ([0-9]+) iterations": _reached, rb", mIoU: .*": _scores_in_training},
    ),
    Dialect(
        "openmmlab",
        (b"Epoch(train)", b"- Epoch [", b"Epoch(val)", b"Epoch(test)"),
        "epoch",
        1,
        rb"Epoch(?:\(train\))? +\[" + _COUNT + rb"\]" + _MM_LOSS,
        {rb"Epoch" + _MM_SCORES: _openmmlab},
    ),
)


def read(data: bytes) -> History | None:
    if not (dialect := next((one for one in DIALECTS if any(sign in data for sign in one.signs)), None)):
        return None
    reading, training, done = _Reading(History(dialect.name, dialect.unit)), re.compile(dialect.training), 0
    found = (_tagged(pattern, handler, data) for pattern, handler in dialect.lines.items())
    numbers = []  # of the training lines, as text: converting many at once is several times as fast

    def train(start: int, end: int) -> None:
        if rows := training.findall(data, start, end):
            reading.trained(int(rows[-1][0]))
            numbers.append(b",".join(chain.from_iterable(rows)))

    for line, handler in merge(*found, key=lambda item: item[0].start()):
        train(done, line.start())
        handler(reading, line)
        done = max(done, line.end())
    train(done, len(data))
    reading.trained(None)
    for portion in batched(numbers, 32, strict=False):  # small enough to stay in the processor's cache
        _add_losses(reading.history, dialect, b",".join(portion), training.groups)
    return reading.history


def _tagged(pattern: bytes, handler: Handler, data: bytes) -> Iterator[tuple[re.Match[bytes], Handler]]:
    return ((line, handler) for line in re.finditer(pattern, data))


def _add_losses(history: History, dialect: Dialect, numbers: bytes, columns: int) -> None:
    import numpy as np  # which a job that only pushes lacks

    as_json = b"[%b]" % numbers.replace(b"-nan", b"nan").replace(b"nan", b"NaN").replace(b"inf", b"Infinity")
    table = np.array(from_json(as_json), dtype=float).reshape(-1, columns).T
    if dialect.unit == "epoch":
        positions, losses = table[0] - dialect.first + table[1] / table[2].clip(1), table[3:]
    else:
        positions, losses = table[0], table[2:]
    for which, values in zip(("current", "average"), losses, strict=False):
        history.losses[which].append((positions, values))

"""Logs that are printed lines. A dialect is a pattern for its training lines, and a table of its other lines."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from heapq import merge

from pipeline.records import Kind, Unit
from pipeline.training.history import History, in_percent

# Each pattern starts with plain text, which is searched for many times as fast as anything else.
_NUMBER = rb"(-?(?:[0-9]+\.?[0-9]*(?:e[-+]?[0-9]+)?|nan|inf))"
_UP_TO = rb".{0,1500}?"  # bounded, so that a file without line ends is still read in linear time

DETECTION = re.compile(r"(^|/)(bbox_|segm_)?(m?AP|AR)(?![a-z])(?<!multi-label/mAP)")
OLD_FRACTIONS = re.compile(
    r"^(bbox_|segm_)m?AP|^(AP|AR@)[0-9]|^(aAcc|m?(IoU|Acc|Dice|Fscore|Precision|Recall))($|\.)|^mAP$"
)


@dataclass
class _Reading:
    history: History
    step: int | None = None  # that has been trained since the last start
    evaluations: list[dict[str, float]] = field(default_factory=list)  # since then, in order
    kinds: list[Kind | None] = field(default_factory=list)  # of each, where a later line says

    def trained(self, step: int | None) -> None:
        """Settles the evaluations so far, since no later line can be about them."""
        taken: set[Kind] = set()
        for scores, stated in zip(self.evaluations, self.kinds, strict=True):
            # VMamba prints both alike, and the line that tells them apart may be cut off.
            kind: Kind = stated or ("ema" if "raw" in taken and self.history.scores["ema"] else "raw")
            self.history.validate(None if kind in taken else self.step, scores, kind)
            taken.add(kind)
        self.step, self.evaluations, self.kinds = step, [], []
        if step is not None:
            self.history.reach(step)


Handler = Callable[[_Reading, re.Match[bytes]], None]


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


def _evaluated(reading: _Reading, line: re.Match[bytes]) -> None:
    pairs = re.findall(rb"([A-Za-z][^\s:]*):? +" + _NUMBER + rb"(?![^\s,%])", line[0][2:])
    if scores := {name.decode(errors="replace"): float(value) for name, value in pairs}:
        reading.evaluations.append(scores)
        reading.kinds.append(None)


def _about_the_last(reading: _Reading, line: re.Match[bytes]) -> None:
    named = line.string[max(0, line.start() - 5) : line.end()]  # some write "EMA" first
    # After the only evaluation, a line about the EMA's maximum is just a running figure.
    if len(reading.kinds) > line[0].startswith(b"Max") and re.search(rb"(?i)(?<![a-z])ema(?![a-z])", named):
        reading.kinds[-1] = "ema"


def _openmmlab(reading: _Reading, line: re.Match[bytes]) -> None:
    mode, brackets, text = line.groups()
    if b"eta: " in text:  # progress
        return
    scores = dict(_pairs(text.decode(errors="replace")))
    # Only mmengine counts batches as done/all, and only before it were segmentation scores fractions.
    scores = in_percent(scores, DETECTION if b"/" in brackets else OLD_FRACTIONS)
    epoch = re.match(rb"\[ *([0-9]+)\]\[", brackets) if reading.history.unit == "epoch" else None
    reading.history.validate(None if mode == b"test" else int(epoch[1]) if epoch else reading.step, scores)


def _pairs(text: str) -> Iterator[tuple[str, float]]:
    for pair in re.split(r",\s|\s\s|\t", text):
        name, _, value = pair.rpartition(": ")
        with suppress(ValueError):  # such as a row to copy and paste
            if name:
                yield name.strip(), float(value)


_WITH_AVERAGE = rb" +" + _NUMBER + rb" \(" + _NUMBER + rb"\)"
_ACCURACY: dict[bytes, Handler] = {
    rb"\* Acc@1.{0,1500}": _evaluated,
    rb"Accuracy of the .{0,30}": _about_the_last,
    rb"Max .{0,20}": _about_the_last,
    rb"Resum(?:ing|e checkpoint)": _started,
    rb"Full config saved": _started,
    rb"Namespace\(": _started,
}
_MM_LOSS = rb" *([0-9]+)/([0-9]+)\]" + _UP_TO + rb" loss: " + _NUMBER + rb"(?![^\s,])"
_MM_SCORES = rb"\((val|test)\) +((?:\[[ 0-9/]+\])+)(.*)"

DIALECTS = (
    Dialect(
        "swin",
        (b"Train: [", b"Test: [0/"),
        "epoch",
        0,
        rb"Train: \[([0-9]+)/[0-9]+\]\[([0-9]+)/([0-9]+)\]" + _UP_TO + rb"\sloss" + _WITH_AVERAGE,
        _ACCURACY | {rb"EPOCH ([0-9]+) training takes": _reached},
    ),
    Dialect(
        "deit",
        (b"Epoch: [", b"* Acc@1"),
        "epoch",
        0,
        rb"Epoch: \[([0-9]+)\] +\[ *([0-9]+)/([0-9]+)\]" + _UP_TO + rb" loss:" + _WITH_AVERAGE,
        _ACCURACY | {rb"Epoch: \[([0-9]+)\] Total time": _reached},
    ),
    Dialect(
        "openmmlab",
        (b"Iter(train)", b"- Iter [", b"Iter(val)", b"Iter(test)"),
        "iter",
        0,
        rb"Iter(?:\(train\))? +\[" + _MM_LOSS,
        {rb"Iter" + _MM_SCORES: _openmmlab, rb"Epoch" + _MM_SCORES: _openmmlab}
        | {rb"Saving checkpoint at ([0-9]+) iterations": _reached},
    ),
    Dialect(
        "openmmlab",
        (b"Epoch(train)", b"- Epoch [", b"Epoch(val)", b"Epoch(test)"),
        "epoch",
        1,
        rb"Epoch(?:\(train\))? +\[([0-9]+)\]\[" + _MM_LOSS,
        {rb"Epoch" + _MM_SCORES: _openmmlab},
    ),
)


def read(data: bytes) -> History | None:
    if not (dialect := next((one for one in DIALECTS if any(sign in data for sign in one.signs)), None)):
        return None
    reading, training, done = _Reading(History(dialect.name, dialect.unit)), re.compile(dialect.training), 0
    found = (_tagged(pattern, handler, data) for pattern, handler in dialect.lines.items())
    for line, handler in merge(*found, key=lambda item: item[0].start()):
        _train(reading, dialect, training.findall(data, done, line.start()))
        handler(reading, line)
        done = max(done, line.end())
    _train(reading, dialect, training.findall(data, done))
    reading.trained(None)
    return reading.history


def _tagged(pattern: bytes, handler: Handler, data: bytes) -> Iterator[tuple[re.Match[bytes], Handler]]:
    return ((line, handler) for line in re.finditer(pattern, data))


def _train(reading: _Reading, dialect: Dialect, rows: list[tuple[bytes, ...]]) -> None:
    if not rows:
        return
    reading.trained(int(rows[-1][0]))
    if dialect.unit == "epoch":
        positions = [int(row[0]) - dialect.first + int(row[1]) / (int(row[2]) or 1) for row in rows]
    else:
        positions = [int(row[0]) for row in rows]
    losses = list(zip(*rows, strict=True))[3 if dialect.unit == "epoch" else 2 :]
    for curve, values in zip((reading.history.current, reading.history.average), losses, strict=False):
        curve.update(zip(positions, map(float, values), strict=True))

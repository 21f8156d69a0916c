"""Parse logs that consist of printed lines: those of Swin, DeiT, OpenMMLab and their forks."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from heapq import merge
from itertools import batched, chain, repeat

from pydantic_core import from_json

from pipeline.training.history import History, in_percent
from pipeline.training.records import Unit, WeightsKind

# Each line pattern starts with literal text, which `re` finds many times faster than anything else.
_NUMBER = rb"(-?(?:(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?+(?:e[-+]?[0-9]+)?+|nan|inf))"  # a JSON number, nan or inf
_COUNT = rb" *+([1-9][0-9]*+|0)"
_UP_TO_LOSS = rb".{0,1500}loss(?<=\sloss)"  # bounded, so that a file without line ends is read in linear time

# The metrics that mmengine logs as fractions, and those that its predecessor mmcv does.
DETECTION = re.compile(r"(^|/)(bbox_|segm_)?(m?AP|AR)(?![a-z])(?<!multi-label/mAP)")
OLD_FRACTIONS = re.compile(
    r"^(bbox_|segm_)m?AP|^(AP|AR@)[0-9]|^(aAcc|m?(IoU|Acc|Dice|Fscore|Precision|Recall))($|\.)|^mAP$"
)


@dataclass
class _State:
    """The parser's state holds evaluations back until it is clear which weights they scored."""

    history: History
    step: int | None = None  # the last step trained since the script started or resumed
    evaluations: list[dict[str, float]] = field(default_factory=list)  # those not yet recorded, in order
    kinds: list[WeightsKind | None] = field(default_factory=list)  # each one's weights, if a later line says

    def move_to(self, step: int | None) -> None:
        """Record the pending evaluations, which no later line can describe, and move on to `step`.

        A second evaluation of the same weights at one step is recorded as a test outside the training loop.
        """
        recorded: set[WeightsKind] = set()
        for scores, stated in zip(self.evaluations, self.kinds, strict=True):
            # VMamba prints raw and EMA scores alike, and the line that tells them apart may be cut off.
            kind: WeightsKind = stated or ("ema" if "raw" in recorded and self.history.scores["ema"] else "raw")
            self.history.add_scores(None if kind in recorded else self.step, scores, kind)
            recorded.add(kind)
        self.step, self.evaluations, self.kinds = step, [], []
        if step is not None:
            self.history.advance_to(step)


type Handler = Callable[[_State, re.Match[bytes]], None]


@dataclass(frozen=True)
class Dialect:
    """A dialect describes one script's log: a pattern for its training lines, and a table of its other lines."""

    name: str
    signs: tuple[bytes, ...]  # a log of this dialect contains at least one of these
    unit: Unit
    first: int  # the number of the first epoch
    # Matches a training line. Its groups are the epoch (if that is the unit), the iteration, the number of
    # iterations, the loss, and the running average of the loss (if the dialect prints one).
    training: bytes
    lines: dict[bytes, Handler]  # a pattern and a handler for each other line that matters


def _on_start(state: _State, line: re.Match[bytes]) -> None:
    """Forget the current step, because the script has started or resumed."""
    state.move_to(None)


def _on_step(state: _State, line: re.Match[bytes]) -> None:
    """Move on to the step in the match's first group."""
    state.move_to(int(line[1]))


def _on_epoch_end(state: _State, line: re.Match[bytes]) -> None:
    """Move on to the epoch of DeiT's "Epoch: [N] Total time" line."""
    if epoch := re.search(rb"Epoch: \[([0-9]+)$", line.string[max(0, line.start() - 20) : line.start()]):
        _on_step(state, epoch)


def _on_accuracy(state: _State, line: re.Match[bytes]) -> None:
    """Hold back the scores of a "* Acc@1 ..." line."""
    pairs = re.findall(rb"([A-Za-z][^\s:]*):? +" + _NUMBER + rb"(?![^\s,%])", line[0][2:])
    if scores := {name.decode(errors="replace"): float(value) for name, value in pairs}:
        state.evaluations.append(scores)
        state.kinds.append(None)


def _on_accuracy_summary(state: _State, line: re.Match[bytes]) -> None:
    """Mark the last evaluation as the EMA's if this line, which follows it, names the EMA."""
    context = line.string[max(0, line.start() - 5) : line.end()]  # some write "EMA" first
    # After a single evaluation, a line such as "Max accuracy ema" is only a running maximum and says nothing about it.
    needed = 2 if line[0].startswith(b"ax ") else 1
    if len(state.kinds) >= needed and re.search(rb"(?i)(?<![a-z])ema(?![a-z])", context):
        state.kinds[-1] = "ema"


def _on_openmmlab_scores(state: _State, line: re.Match[bytes]) -> None:
    """Record the scores on an OpenMMLab validation or test line."""
    mode, brackets, text = line.groups()
    if b"eta: " in text:  # a progress line, without scores
        return
    scores = dict(_pairs(text))
    # Only mmengine counts batches as [done/all]. Before mmengine, segmentation scores were fractions too.
    scores = in_percent(scores, DETECTION if b"/" in brackets else OLD_FRACTIONS)
    epoch = re.match(rb"\[ *([0-9]+)\]\[", brackets) if state.history.unit == "epoch" else None
    step = int(epoch[1]) if epoch else state.step
    state.history.add_scores(None if mode == b"test" else step, scores)


def _on_scores_in_training_line(state: _State, line: re.Match[bytes]) -> None:
    """Record the validation scores that some versions of mmcv print within that iteration's training line."""
    start = line.string[max(0, line.start() - 1500) : line.start()].rpartition(b"\n")[2]
    if header := re.search(rb"Iter \[([0-9]+)/", start):
        _on_step(state, header)
        state.history.add_scores(state.step, segmentation_scores(dict(_pairs(start[header.end() :] + line[0]))))


def segmentation_scores(row: dict[str, float]) -> dict[str, float]:
    """Return the validation scores among the values of an mmcv training line, in percent."""
    return in_percent({name: value for name, value in row.items() if OLD_FRACTIONS.search(name)}, OLD_FRACTIONS)


def _pairs(text: bytes) -> Iterator[tuple[str, float]]:
    """Yield the "name: number" pairs on an OpenMMLab line."""
    # Some versions of mmengine put nothing between a value and the next name.
    for name, value, more in re.findall(rb"([^:,\t]{1,200}): " + _NUMBER + rb"((?: -?[0-9][0-9.]*)*)", text):
        if not more:  # several numbers after one name are a "copypaste" summary
            yield name.rstrip().rpartition(b"  ")[2].strip().decode(errors="replace"), float(value)


_ITERATION = rb"\[" + _COUNT + rb"/" + _COUNT + rb"\]"
_WITH_AVERAGE = rb" ++" + _NUMBER + rb" \(" + _NUMBER + rb"\)"
_ACCURACY: dict[bytes, Handler] = {
    rb"\* Acc@1.{0,1500}": _on_accuracy,
    rb"Accuracy of the .{0,30}": _on_accuracy_summary,
    rb"ax (?i:acc|ema).{0,20}": _on_accuracy_summary,  # "Max" or "max"
    rb"Resum(?:ing|e checkpoint)": _on_start,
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
        _ACCURACY | {rb"Full config saved": _on_start, rb"EPOCH ([0-9]+) training takes": _on_step},
    ),
    Dialect(
        "deit",
        (b"Epoch: [", b"* Acc@1"),
        "epoch",
        0,
        rb"Epoch: \[" + _COUNT + rb"\] ++" + _ITERATION + _UP_TO_LOSS + rb":" + _WITH_AVERAGE,
        _ACCURACY | {rb"Namespace\(": _on_start, rb"\] Total time": _on_epoch_end},
    ),
    Dialect(
        "openmmlab",
        (b"Iter(train)", b"- Iter [", b"Iter(val)", b"Iter(test)"),
        "iter",
        0,
        rb"Iter(?:\(train\))? +" + _MM_LOSS,
        {rb"Iter" + _MM_SCORES: _on_openmmlab_scores, rb"Epoch" + _MM_SCORES: _on_openmmlab_scores}
        | {rb"Saving checkpoint at ([0-9]+) iterations": _on_step, rb", mIoU: .*": _on_scores_in_training_line},
    ),
    Dialect(
        "openmmlab",
        (b"Epoch(train)", b"- Epoch [", b"Epoch(val)", b"Epoch(test)"),
        "epoch",
        1,
        rb"Epoch(?:\(train\))? +\[" + _COUNT + rb"\]" + _MM_LOSS,
        {rb"Epoch" + _MM_SCORES: _on_openmmlab_scores},
    ),
)


def read(data: bytes) -> History | None:
    """Return the history in `data`, or None if it is in none of `DIALECTS`."""
    if not (dialect := next((known for known in DIALECTS if any(sign in data for sign in known.signs)), None)):
        return None
    state, training, done = _State(History(dialect.name, dialect.unit)), re.compile(dialect.training), 0
    matches = [zip(re.finditer(pattern, data), repeat(handler)) for pattern, handler in dialect.lines.items()]
    numbers = []  # the training lines' numbers, kept as text because converting in bulk is several times faster

    def read_training_lines(start: int, end: int) -> None:
        if rows := training.findall(data, start, end):
            state.move_to(int(rows[-1][0]))
            numbers.append(b",".join(chain.from_iterable(rows)))

    for line, handler in merge(*matches, key=lambda item: item[0].start()):
        read_training_lines(done, line.start())
        handler(state, line)
        done = max(done, line.end())
    read_training_lines(done, len(data))
    state.move_to(None)
    for portion in batched(numbers, 32, strict=False):  # small enough to stay in the processor's cache
        _add_losses(state.history, dialect, b",".join(portion), training.groups)
    return state.history


def _add_losses(history: History, dialect: Dialect, numbers: bytes, columns: int) -> None:
    """Add the losses of training lines, given as comma-separated `numbers` with `columns` of them per line."""
    import numpy as np  # imported late, since a job that only pushes does not install it

    as_json = b"[%b]" % numbers.replace(b"-nan", b"nan").replace(b"nan", b"NaN").replace(b"inf", b"Infinity")
    table = np.array(from_json(as_json), dtype=float).reshape(-1, columns).T
    if dialect.unit == "epoch":
        positions, losses = table[0] - dialect.first + table[1] / table[2].clip(1), table[3:]
    else:
        positions, losses = table[0], table[2:]
    for which, values in zip(("current", "average"), losses, strict=False):
        history.losses[which].append((positions, values))

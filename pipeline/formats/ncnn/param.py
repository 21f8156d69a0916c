"""The text of a `.param`. What is not edited is written as it was read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline.formats.ncnn.layer import Layer

MAGIC = "7767517"
MAX_BYTES = 5_000_000
MAX_LAYERS = 20_000  # the runtime's time to load grows with the square of these two
MAX_BLOBS = 40_000

# The runtime takes a tab between parameters, or a carriage return after a string, as part of the value.
_MISREAD = re.compile(r'[^\S \r\n]|=["A-Za-z][^=]*\r|,\r')


@dataclass(frozen=True)
class Spelling:
    """How a file wrote each line, by the way that we would write it."""

    lines: dict[str, str] = field(default_factory=dict)

    def render(self, layers: Sequence[Layer]) -> str:
        lines = [self.lines.get(line, f"{line}\n") for line in (_header(layers), *map(Layer.line, layers))]
        return "".join(line if line.endswith("\n") else f"{line}\n" for line in lines[:-1]) + lines[-1]


def parse(text: str) -> tuple[list[Layer], Spelling]:
    """Raises a ValueError that says what is wrong."""
    numbers: list[int] = []
    lines: list[list[str]] = []  # each with the empty ones after it
    for number, line in enumerate(re.findall(r"[^\n]*\n|[^\n]+", re.sub(r"\r(?!\n)", "\n", text)), 1):
        if line.strip("\x1a").strip():
            numbers.append(number)
            lines.append([line])
        elif lines and "\x1a" not in line:
            lines[-1].append(line)
    rows = ["".join(parts) for parts in lines]
    if not rows or rows[0].strip() != MAGIC:
        raise ValueError(f"its first line is {rows[0].strip() if rows else ''!r:.40}, and not ncnn's {MAGIC}")
    if len(rows) < 2 or not (counts := re.fullmatch(r"\s*([0-9]{1,10})\s+([0-9]{1,10})\s*", rows[1])):
        raise ValueError("its second line does not hold the numbers of layers and blobs")
    if int(counts[1]) > MAX_LAYERS or int(counts[2]) > MAX_BLOBS:
        raise ValueError(f"it announces more than {MAX_LAYERS:,} layers or {MAX_BLOBS:,} blobs")
    if int(counts[1]) != len(rows) - 2 or len(rows) == 2:
        raise ValueError(f"it announces {counts[1]} layers, and has {len(rows) - 2} lines for them")

    layers, made = [], set[str]()
    for number, row in zip(numbers[2:], rows[2:], strict=True):
        try:
            layers.append(layer := Layer.parse(row.strip()))
            if not layer.outputs:
                raise ValueError("the layer has no output")
            if unknown := [name for name in layer.inputs if name not in made]:
                raise ValueError(f"no earlier layer makes its input {unknown[0]}")
        except ValueError as error:
            raise ValueError(f"in line {number}, {error}") from None
        made.update(layer.outputs)
    if (blobs := sum(len(layer.outputs) for layer in layers)) > int(counts[2]):  # more is only wasteful
        raise ValueError(f"it announces {counts[2]} blobs, and has {blobs}")
    written = zip((_header(layers), *map(Layer.line, layers)), (rows[0] + rows[1], *rows[2:]), strict=True)
    return layers, Spelling({ours: theirs for ours, theirs in written if not _MISREAD.search(theirs)})


def _header(layers: Sequence[Layer]) -> str:
    return f"{MAGIC}\n{len(layers)} {sum(len(layer.outputs) for layer in layers)}"

"""Parse and write the text of a `.param`. Lines that were not edited are written back as they were read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline.formats.ncnn.layer import Layer

MAGIC = "7767517"
MAX_BYTES = 5_000_000
MAX_LAYERS = 20_000  # the runtime's time to load grows with the square of the numbers of layers and blobs
MAX_BLOBS = 40_000

# The runtime takes a tab between parameters, or a carriage return after a string, as part of the value.
_MISREAD = re.compile(r'[^\S \r\n]|=["A-Za-z][^=]*\r|,\r')


@dataclass(frozen=True)
class Spelling:
    """A spelling remembers how a file wrote its lines, so that an unedited line keeps its bytes."""

    lines: dict[str, str] = field(default_factory=dict)  # from the line as hubship formats it to the original

    def render(self, layers: Sequence[Layer]) -> str:
        """Return the text of a `.param` for these layers."""
        lines = [self.lines.get(line, f"{line}\n") for line in _formatted_lines(layers)]
        return "".join(line if line.endswith("\n") else f"{line}\n" for line in lines[:-1]) + lines[-1]


def parse(text: str) -> tuple[list[Layer], Spelling]:
    """Return the layers of a `.param` and its spelling, or raise a `ValueError` that says what is wrong."""
    numbers: list[int] = []  # the line number of each row
    lines: list[list[str]] = []  # each line that has content, with the blank lines after it
    for number, line in enumerate(re.findall(r"[^\n]*\n|[^\n]+", re.sub(r"\r(?!\n)", "\n", text)), 1):
        if line.strip("\x1a").strip():  # \x1a is the end-of-file mark of DOS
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

    layers, produced = [], set[str]()
    for number, row in zip(numbers[2:], rows[2:], strict=True):
        try:
            layers.append(layer := Layer.parse(row.strip()))
            if not layer.outputs:
                raise ValueError("the layer has no output")
            if unknown := [name for name in layer.inputs if name not in produced]:
                raise ValueError(f"no earlier layer makes its input {unknown[0]}")
        except ValueError as error:
            raise ValueError(f"in line {number}, {error}") from None
        produced.update(layer.outputs)
    if (blobs := sum(len(layer.outputs) for layer in layers)) > int(counts[2]):  # announcing too many is harmless
        raise ValueError(f"it announces {counts[2]} blobs, and has {blobs}")
    pairs = zip(_formatted_lines(layers), (rows[0] + rows[1], *rows[2:]), strict=True)
    return layers, Spelling({formatted: original for formatted, original in pairs if not _MISREAD.search(original)})


def _formatted_lines(layers: Sequence[Layer]) -> list[str]:
    """Return the two-line header as one item, and then each layer's line, as hubship formats them."""
    return [f"{MAGIC}\n{len(layers)} {sum(len(layer.outputs) for layer in layers)}", *map(Layer.line, layers)]

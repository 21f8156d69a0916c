"""Read a training log. Its content, not its name, decides the dialect (which training script wrote it)."""

import csv
import gzip
import re
import zlib
from codecs import BOM_UTF8
from pathlib import Path

from pipeline.core import limits
from pipeline.core.errors import InputError
from pipeline.core.progress import log
from pipeline.training import csv_logs, row_logs, text_logs
from pipeline.training.history import History

MAX_BYTES = 1_000_000_000
MAX_LINE_BYTES = 10_000_000

_KNOWN_DIALECTS = (
    "Swin, VMamba, DeiT, ConvNeXt, OpenMMLab, timm's summary.csv, Lightning's metrics.csv, Ultralytics' results.csv, "
    "or the Transformers Trainer's state"
)


class UnknownLogError(InputError):
    """The file is not a log of any known dialect."""


def read(path: Path) -> History:
    """Return the history in a log file, which may be gzipped or cut short."""
    data = _content(path).removeprefix(BOM_UTF8)
    data = _drop_truncated_number(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data)
    if _has_a_long_line(data) and b'"log_history"' not in data[:100_000]:  # the Trainer's state may be one line
        raise UnknownLogError(f"{path} has a line of over {MAX_LINE_BYTES // 10**6} MB.", "Check that it is a log.")
    try:
        history = row_logs.read(data) or csv_logs.read(data) or text_logs.read(data)
    except InputError as error:
        raise InputError(f"In {path}: {error.cause}", error.remedy) from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, csv.Error) as error:
        raise InputError(
            f"{path} has a record that does not match its log format: {error!r:.200}.",
            "Give the file as it was written.",
        ) from None
    if not history or (history.last is None and not history.tests):
        raise UnknownLogError(
            f"{path} holds no training or validation line of a known dialect.",
            f"Give a log in UTF-8 of {_KNOWN_DIALECTS}.",
        )
    return history


def _content(path: Path) -> bytes:
    """Return the file's bytes, unpacked if it is gzipped. Refuse a file that is too large."""
    with path.open("rb") as stream:
        if stream.peek(2)[:2] != b"\x1f\x8b":
            data = b"" if (size := path.stat().st_size) > MAX_BYTES else path.read_bytes()
        else:
            pieces, size, limit = [], 0, limits.max_unpacked_bytes(path.stat().st_size)
            try:
                with gzip.open(stream) as packed:
                    while size <= MAX_BYTES and (piece := packed.read1(1 << 20)):
                        pieces.append(piece)
                        if (size := size + len(piece)) > limit:
                            raise InputError(f"Cannot read {path}: {limits.TOO_DENSE}.", "If it is a log, unpack it.")
            except EOFError:
                log.warning("%s ends early. Reading what is there.", path)
            except (zlib.error, gzip.BadGzipFile) as error:
                raise InputError(f"{path} is a damaged gzip file: {error}.", "Pack or copy it again.") from None
            data = b"" if size > MAX_BYTES else b"".join(pieces)
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds over {MAX_BYTES / 1e9:.0f} GB, too much for a log.", "Split it, or check the path."
        )
    return data


def _has_a_long_line(data: bytes) -> bool:
    start = 0
    while start + MAX_LINE_BYTES < len(data):
        if not (start := data.rfind(b"\n", start, start + MAX_LINE_BYTES + 1) + 1):
            return True
    return False


def _drop_truncated_number(data: bytes) -> bytes:
    """Remove the number at the very end of the data if the file may have been cut within it.

    The number is kept if it has as many decimals as the previous number with the same name, or at least eight.
    """
    if not (last := re.search(rb"([A-Za-z@][^\s,;]*:? +|[,;\t])(-?[0-9][0-9.e+-]*)\Z", data[-60:])):
        return data
    name, number = last.groups()
    start = len(data) - len(number)
    line = data.rfind(b"\n") + 1
    before = data.rfind(name, 0, line)
    earlier = re.findall(rb"^-?[0-9][0-9.e+-]*", data[before + len(name) :][:40] if before >= 0 else b"")
    if not earlier:  # on the first line of its kind, compare with the number to the left instead
        earlier = re.findall(rb"[0-9]\.[0-9]+", data[max(line, start - 200) : start])[-1:] or [b"0.000"]
    if _decimals(number) >= min(_decimals(earlier[0]), 8) and number[-1:].isdigit():
        return data
    log.warning(
        "The log ends in %s without a line end. That number may be cut short, and is left out.", number.decode()
    )
    return data[:start]


def _decimals(number: bytes) -> int:
    return len(number.partition(b".")[2])

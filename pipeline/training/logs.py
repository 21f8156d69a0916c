"""Reads a training log of any dialect, which its content decides."""

import csv
import gzip
import re
import zlib
from codecs import BOM_UTF8
from pathlib import Path

from pipeline.core import limits
from pipeline.core.errors import InputError
from pipeline.core.progress import log
from pipeline.training import row_logs, text_logs
from pipeline.training.history import History

MAX_BYTES = 1_000_000_000
MAX_LINE_BYTES = 10_000_000

_KNOWN = "Swin, VMamba, DeiT, ConvNeXt, timm's summary.csv, the Transformers Trainer's state, and OpenMMLab"


class UnknownLogError(InputError):
    pass


def read(path: Path) -> History:
    data = _content(path).removeprefix(BOM_UTF8)
    data = _without_a_cut_number(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data)
    if _has_a_long_line(data) and b'"log_history"' not in data[:100_000]:  # the Trainer's state is no file of lines
        raise UnknownLogError(f"{path} has a line of over {MAX_LINE_BYTES // 10**6} MB.", "Check that it is a log.")
    try:
        history = row_logs.read(data) or text_logs.read(data)
    except InputError as error:
        raise InputError(f"In {path}: {error.cause}", error.remedy) from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, csv.Error) as error:
        raise InputError(
            f"{path} has a record of another shape than its dialect's: {error!r:.200}.",
            "Give the file as it was written.",
        ) from None
    if not history or history.is_empty():
        raise UnknownLogError(
            f"{path} holds no training or validation line of a known dialect.", f"Give a log in UTF-8 of {_KNOWN}."
        )
    return history


def _content(path: Path) -> bytes:
    with path.open("rb") as stream:
        if stream.peek(2)[:2] != b"\x1f\x8b":
            data = b"" if (size := path.stat().st_size) > MAX_BYTES else path.read_bytes()
        else:
            pieces, size, limit = [], 0, limits.unpacked(path.stat().st_size)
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


def _without_a_cut_number(data: bytes) -> bytes:
    """A file that ends in a number may end within it. It counts if it is as long as the one before it of its kind."""
    end = data[-60:]
    if not (last := re.search(rb"([A-Za-z@][^\s,;]*:? +|[,;\t])(-?[0-9][0-9.e+-]*)\Z", end)):
        return data
    start, name = len(data) - len(last[2]), last[1]
    line = data.rfind(b"\n") + 1
    before = data.rfind(name, 0, line)
    earlier = re.findall(rb"^-?[0-9][0-9.e+-]*", data[before + len(name) :][:40] if before >= 0 else b"")
    if not earlier:  # in the first line of its kind, the number to the left stands in
        earlier = re.findall(rb"[0-9]\.[0-9]+", data[max(line, start - 200) : start])[-1:] or [b"0.000"]
    if _decimals(last[2]) >= min(_decimals(earlier[0]), 8) and last[2][-1:].isdigit():
        return data
    log.warning(
        "The log ends in %s without a line end. That number may be cut short, and is left out.", last[2].decode()
    )
    return data[:start]


def _decimals(number: bytes) -> int:
    return len(number.partition(b".")[2])

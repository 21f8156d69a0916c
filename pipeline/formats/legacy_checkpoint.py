"""Repacks a checkpoint from before PyTorch 1.6 as the zip archive of later versions.

PyTorch opens the old format only by running the code that it names. Repacking runs nothing: it copies bytes, and leaves
their meaning to PyTorch's restricted loader.

The old file is five pickles: a magic number, a version, the machine, the object, and the keys of its storages. For each
key there follow the number of its elements, as 8 bytes, and the elements.
"""

import pickle
import pickletools
import tempfile
import zipfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
_ELEMENT_BYTES = {
    f"torch {name}Storage": size
    for size, names in {
        1: ("Bool", "Byte", "Char", "QInt8", "QUInt8"),
        2: ("BFloat16", "Half", "Short"),
        4: ("Float", "Int", "QInt32"),
        8: ("ComplexFloat", "Double", "Long"),
        16: ("ComplexDouble",),
    }.items()
    for name in names
} | {"torch.storage UntypedStorage": 1}
_CHUNK_BYTES = 16_000_000


def is_legacy(path: Path) -> bool:
    """Return whether the file starts as a checkpoint from before PyTorch 1.6 does."""
    with path.open("rb") as stream:
        return stream.read(len(_MAGIC)) == _MAGIC


@contextmanager
def repacked(path: Path) -> Iterator[Path]:
    """Yield a temporary zip checkpoint with the content of `path`, or `path` itself if it is in any other format."""
    if not is_legacy(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        with path.open("rb") as old, zipfile.ZipFile(new := Path(folder, path.name), "w") as archive:
            _repack(old, archive)
        yield new


def _repack(old: BinaryIO, archive: zipfile.ZipFile) -> None:
    """Copy the pickled object and each storage from the old file into the archive."""
    for _ in ("magic number", "version", "machine"):
        deque(pickletools.genops(old), maxlen=0)  # skips one pickle
    content, element_bytes = _convert_pickle(old)
    archive.writestr("archive/version", "3")
    archive.writestr("archive/data.pkl", content)
    for key in [value for _, value, _ in pickletools.genops(old) if isinstance(value, str)]:
        if key not in element_bytes or len(count := old.read(8)) < 8:
            raise ValueError("its list of tensors does not fit its content")
        remaining = int.from_bytes(count, "little") * element_bytes.pop(key)
        with archive.open(f"archive/data/{key}", "w", force_zip64=True) as member:
            while remaining:
                if not (chunk := old.read(min(remaining, _CHUNK_BYTES))):
                    raise ValueError("it ends within a tensor")
                remaining -= member.write(chunk)


def _convert_pickle(old: BinaryIO) -> tuple[bytes, dict[str, int]]:
    """Return the next pickle as the zip format has it, and the size of an element in each storage that it refers to.

    A reference is the tuple ("storage", type, key, device, size, None). The zip format's lacks the None.
    """
    start, cuts, element_bytes = old.tell(), [], {}
    memo: dict[Any, Any] = {}
    recent: deque[tuple[str, Any, Any]] = deque(maxlen=6)  # each opcode's name, value and offset in the file
    for opcode, value, offset in pickletools.genops(old):
        if opcode.name.endswith("PUT") and recent:
            memo[value] = recent[-1][1]
            continue
        if opcode.name == "BINPERSID":
            names, values, offsets = zip(*recent, strict=True)
            if names[4:] != ("NONE", "TUPLE") or values[0] not in _ELEMENT_BYTES:
                raise ValueError("it refers to a whole model, or to part of a storage, where a state dict has tensors")
            element_bytes[values[1]] = _ELEMENT_BYTES[values[0]]
            cuts.append(offsets[4])  # the offset of the one-byte NONE opcode
        recent.append((opcode.name, memo.get(value) if opcode.name.endswith("GET") else value, offset))
    end = old.tell()
    old.seek(start)
    pieces = [old.read(cut + 1 - old.tell())[:-1] for cut in cuts]
    return b"".join([*pieces, old.read(end - old.tell())]), element_bytes

"""Xet's storage service, as much of it as the real `hf_xet` needs. The formats are those of the Hub's Xet protocol."""

import hashlib
import struct
from itertools import pairwise

import pyarrow as pa

_RECORD = 48  # bytes of each record in a shard
_WITH_VERIFICATION, _WITH_SHA256 = 1 << 31, 1 << 30


def _hex(digest):
    return "".join(f"{word:016x}" for word in struct.unpack("<4Q", digest))


def _chunk_offsets(xorb, count):
    """Return where each of the first `count` chunks starts, and where the last one ends."""
    offsets = [0]
    for _ in range(count):
        offsets.append(offsets[-1] + 8 + int.from_bytes(xorb[offsets[-1] + 1 : offsets[-1] + 4], "little"))
    return offsets


def _unpacked(chunk):
    scheme, size, data = chunk[4], int.from_bytes(chunk[5:8], "little"), chunk[8:]
    if scheme:
        data = pa.decompress(data, size, "lz4", asbytes=True)
    if scheme != 2:
        return data
    plain, start = bytearray(size), 0  # the bytes were grouped by their place in each four
    for place in range(4):
        length = len(range(place, size, 4))
        plain[place::4], start = data[start : start + length], start + length
    return bytes(plain)


class Store:
    def __init__(self):
        self.xorbs = {}
        self.terms = {}  # by a file's Xet hash: (xorb, unpacked bytes, first chunk, end chunk)
        self.hashes = {}  # a file's Xet hash by its SHA-256

    def register(self, shard):
        """Yield the content of each file that the shard describes."""
        records = (shard[start : start + _RECORD] for start in range(_RECORD, len(shard), _RECORD))
        while (header := next(records))[:32] != b"\xff" * 32:
            flags, count = struct.unpack_from("<2I", header, 32)
            entries = [next(records) for _ in range(count)]
            for _ in range(count * bool(flags & _WITH_VERIFICATION) + bool(flags & _WITH_SHA256)):
                next(records)
            name = _hex(header[:32])
            self.terms[name] = [(_hex(entry[:32]), *struct.unpack_from("<3I", entry, 36)) for entry in entries]
            content = b"".join(self._content(*term) for term in self.terms[name])
            self.hashes[hashlib.sha256(content).hexdigest()] = name
            yield content

    def _content(self, xorb, size, first, end):
        offsets = _chunk_offsets(self.xorbs[xorb], end)[first:]
        return b"".join(_unpacked(self.xorbs[xorb][start:stop]) for start, stop in pairwise(offsets))

    def size(self, name):
        return sum(size for _, size, _, _ in self.terms[name])

    def reconstruction(self, name, url):
        terms, xorbs = [], {}
        for xorb, size, first, end in self.terms[name]:
            chunks, offsets = {"start": first, "end": end}, _chunk_offsets(self.xorbs[xorb], end)
            terms.append({"hash": xorb, "unpacked_length": size, "range": chunks})
            ranges = [{"chunks": chunks, "bytes": {"start": offsets[first], "end": offsets[end] - 1}}]
            xorbs.setdefault(xorb, []).append({"url": f"{url}/{xorb}", "ranges": ranges})
        return {"offset_into_first_range": 0, "terms": terms, "xorbs": xorbs}

"""The limits that several kinds of input share. Each lies well above real use."""

MAX_SIDE = 4096  # of a model's input, in pixels
MAX_PHOTO_BYTES = 1 << 30
MAX_CLASSES = 1_000_000
MAX_EXPANSION = 100  # what an archive unpacks to, in times its size
_ALWAYS_UNPACKED = 200_000_000  # bytes

TOO_DENSE = f"it unpacks to over {MAX_EXPANSION} times its size"


def unpacked(size: int) -> int:
    """The most bytes that an archive of `size` bytes may hold."""
    return max(_ALWAYS_UNPACKED, MAX_EXPANSION * size)

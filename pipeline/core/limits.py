"""These limits apply to several kinds of input. Each lies well above real use."""

MAX_SIDE = 4096  # the height or width of a model's input, in pixels
MAX_PHOTO_BYTES = 1 << 30
MAX_CLASSES = 1_000_000
MAX_TABLE_ROWS = 20_000_000  # in a table of photos
MAX_TABLE_LINE = 10_000_000  # characters
MAX_EXPANSION = 100  # an archive's unpacked size divided by its packed size
_MIN_UNPACKED_LIMIT = 200_000_000  # bytes that any archive may unpack to, however small it is

TOO_DENSE = f"it unpacks to over {MAX_EXPANSION} times its size"


def max_unpacked_bytes(size: int) -> int:
    """Return the most bytes that an archive of `size` bytes may unpack to."""
    return max(_MIN_UNPACKED_LIMIT, MAX_EXPANSION * size)

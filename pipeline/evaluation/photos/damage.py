"""Report a shard or an archive that cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.core.errors import InputError
from pipeline.core.text import printable_path


@contextmanager
def reporting(file: str, where: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn an error of one of these kinds into an `InputError` about `file` of the dataset `where`."""
    try:
        yield
    except kinds as error:
        raise InputError(
            f"Cannot read {printable_path(file)} of {where}: {str(error)[:200]}",
            "Replace the file, or download it again.",
        ) from error

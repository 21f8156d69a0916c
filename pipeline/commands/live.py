"""`pipeline.run(module, name=, transform=, labels=)`: makes a live module a source that the stages can take."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.core.errors import InputError, reporting_file_errors
from pipeline.recipe.options import layers
from pipeline.sources import names
from pipeline.sources.kinds.module import SUFFIX
from pipeline.sources.live import capture


@contextmanager
def captured(module: object, options: Mapping[str, Any]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield a temporary file that holds the module, and the options that remain for its release."""
    remaining = dict(options)
    name, transform = remaining.pop("name", None), remaining.pop("transform", None)
    # A path or a label set is the ordinary option, and anything else is the names themselves.
    labels = None if isinstance(options.get("labels"), str | os.PathLike) else remaining.pop("labels", None)
    layers("run", remaining)  # A misspelt keyword should not wait for the capture.
    if not (isinstance(name, str) and name and callable(transform)):
        raise InputError(
            "A module needs a name and a transform.",
            'Call pipeline.run(module, name="pets", transform=validation_transform, labels=class_names).',
        )
    if changing := [option for option in ("in_chans", "num_classes") if remaining.get(option)]:
        raise InputError(f"{changing[0]} would make a release that is not the module.", "Change the module itself.")
    with tempfile.TemporaryDirectory(prefix="hubship-") as folder:
        path = Path(folder, names.for_repo(name) + SUFFIX)
        with reporting_file_errors():
            capture.write(path, module, transform, labels)
        yield path, remaining

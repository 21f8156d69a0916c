"""The kinds of source. Each module here, apart from `base`, is one kind and assigns it to `KIND`.

Every command imports all of them, so they import their libraries only within their methods.
"""

from pathlib import Path

from pipeline.core import registry
from pipeline.sources.kinds.base import SourceKind


def known() -> dict[str, SourceKind]:
    """Return every kind by its name."""
    return registry.members("sources.kinds", "KIND")


def suffixes() -> tuple[str, ...]:
    """Return every suffix by which a kind knows its files."""
    return tuple(suffix for kind in known().values() for suffix in kind.suffixes)


def of(path: Path) -> SourceKind:
    """Return the kind of what lies at `path`. Where nothing does, its name decides."""
    return registry.most_specific([kind for kind in known().values() if kind.recognises(path)], str(path))


def of_file_name(name: str) -> SourceKind:
    """Return the kind of a file that is not on this machine. A name with no known suffix is a checkpoint's."""
    return next((kind for kind in known().values() if name.lower().endswith(kind.suffixes)), known()["checkpoint"])

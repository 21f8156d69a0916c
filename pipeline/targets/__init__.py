"""The formats that a release can be exported to. Each module here, apart from `base` and `records`, is one target.

It assigns that to `TARGET`. A cached run imports it too, so it imports its libraries only within its methods.
"""

from pipeline.core import registry
from pipeline.targets.base import Target


def named(name: str) -> Target:
    """Return the target that `--export NAME` stands for."""
    target: Target = registry.members("targets", "TARGET")[name]
    return target

"""Import the base class of `evaluate`'s metrics without the rest of that package.

Its `__init__` imports Transformers' pipelines and much of SciPy, which takes as long as scoring 1,000 photos with a
small model.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any


def _import_core() -> Any:
    """Return `evaluate.module`. A program that imports `evaluate` itself, before or afterwards, gets all of it."""
    if "evaluate" in sys.modules or not (spec := find_spec("evaluate")):
        return import_module("evaluate.module")
    sys.modules["evaluate"] = module_from_spec(spec)  # an empty package, through which its submodules are found
    try:
        return import_module("evaluate.module")
    finally:
        for name in [name for name in list(sys.modules) if name.partition(".")[0] == "evaluate"]:
            del sys.modules[name]


_core = _import_core()
Metric, MetricInfo = _core.Metric, _core.EvaluationModuleInfo

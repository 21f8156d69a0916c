"""Find the metric by which a run itself chose its best checkpoint."""

import re
from collections.abc import Mapping

from pipeline.training.checkpoint import Checkpoint

# mmengine may keep the best of several metrics. The first of them counts here.
_SAVE_BEST = re.compile(r"""\bsave_best=[\[(\s]*['"]([^'"]+)""")


def metric(saved: Checkpoint) -> str | None:
    """Return the metric as the training script spells it, or None if the checkpoint names none."""
    if isinstance(name := saved.settings.get("eval_metric"), str):
        return name
    callbacks, meta = saved.field("callbacks"), saved.field("meta")
    # Of Lightning's callbacks, only those that save checkpoints have a `best_model_path`.
    for state in callbacks.values() if isinstance(callbacks, Mapping) else ():
        if isinstance(state, Mapping) and "best_model_path" in state and isinstance(state.get("monitor"), str):
            return str(state["monitor"])
    found = _SAVE_BEST.search(str(meta.get("cfg") or meta.get("config"))) if isinstance(meta, Mapping) else None
    return found[1] if found and found[1] != "auto" else None

"""Find the metric by which a run itself chose its best checkpoint."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from pipeline.training import history
from pipeline.training.checkpoint import Checkpoint

# mmengine may keep the best of several metrics. The first of them counts here, and so does the first rule.
_SAVE_BEST = re.compile(r"""\bsave_best=[\[(\s]*['"]([^'"]+)""")
_RULE = re.compile(r"""\brule=[\[(\s]*['"](greater|less)""")
_MODE = re.compile(r"'mode': '(max|min)'")  # Lightning has this only in the key of a callback's state.


class Monitor(NamedTuple):
    """A metric as the training script spells it, and its direction if the checkpoint states one."""

    metric: str
    higher_is_better: bool | None = None

    def sign(self, chosen: str | None) -> int:
        """Return -1 if the `chosen` metric is this one, and the run ranked it against what its name suggests."""
        name = history.standard_name(self.metric)
        # Lightning's default is `min`, so an accuracy that has it is a slip and not a wish.
        if chosen != name or self.higher_is_better is None or name in ("top1", "top5"):
            return 1
        return 1 if self.higher_is_better == (history.rank(name, 1) > 0) else -1


def of(saved: Checkpoint) -> Monitor | None:
    """Return what the run went by, or None if the checkpoint names nothing."""
    if isinstance(name := saved.settings.get("eval_metric"), str):
        return Monitor(name)
    callbacks, meta = saved.field("callbacks"), saved.field("meta")
    # Of Lightning's callbacks, only those that save checkpoints have a `best_model_path`.
    for key, state in callbacks.items() if isinstance(callbacks, Mapping) else ():
        if isinstance(state, Mapping) and "best_model_path" in state and isinstance(state.get("monitor"), str):
            mode = _MODE.search(str(key))
            return Monitor(state["monitor"], mode[1] == "max" if mode else None)
    config = str(meta.get("cfg") or meta.get("config")) if isinstance(meta, Mapping) else ""
    found, rule = _SAVE_BEST.search(config), _RULE.search(config)
    return Monitor(found[1], rule[1] == "greater" if rule else None) if found and found[1] != "auto" else None

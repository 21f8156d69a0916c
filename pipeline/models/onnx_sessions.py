"""Open an ONNX model in ONNX Runtime, on the CPU."""

from pathlib import Path
from typing import Any


def start(model: Path | bytes, threads: int = 0, *, optimise: bool = True) -> Any:
    """Return a session, which several threads may run at once. Each run uses `threads` cores, or all if that is 0."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # It raises whatever it would log.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Others need the cores in between.
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

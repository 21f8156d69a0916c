"""Load an existing ncnn model's files in the runtime, and run them."""

from pathlib import Path

import numpy as np

from pipeline.checks.records import Check, VerificationError, Verified
from pipeline.core.filenames import NCNN_BIN, NCNN_PARAM
from pipeline.formats.ncnn import model as ncnn
from pipeline.formats.ncnn import trial
from pipeline.sources.records import Fetched, NcnnSource


def run(work: Path, source: NcnnSource, fetch: Fetched) -> Verified:
    model = ncnn.read(fetch.model.folder / NCNN_PARAM)
    same = fetch.model.files[NCNN_BIN].sha256 == source.given[-1].sha256
    broken = [
        layer.name for layer in model.layers if any(np.isnan(blob.array).any() for blob in layer.weights.values())
    ]
    if not same or broken:
        weights = f"those of {broken[0]} are not all numbers" if broken else "they differ from the source's"
    else:
        weights = f"the source's bytes; its {len(model.layers):,} layers read them to the last one"

    outputs = model.run(trial.noise({name: shape for name, shape in source.report.inputs.items() if shape}))
    if odd := [name for name, array in outputs.items() if not np.isfinite(array).all()]:
        ran = f"its output {odd[0]} is not finite"
    else:
        ran = "on random input in 0..1, every layer gets a shape that it takes, and every output is finite"

    checks = (Check(name="weights", ok=same and not broken, detail=weights), Check(name="run", ok=not odd, detail=ran))
    verified = Verified(device="cpu", max_logit_diff=None, checks=checks)
    if not all(check.ok for check in checks):
        raise VerificationError(verified, "Check the model's weights, and the shapes of its inputs.")
    return verified

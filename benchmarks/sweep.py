"""Converts and verifies architectures at full size with random weights, and reports each one's peak memory.

    PYTHONPATH=. python benchmarks/sweep.py transformers   # every distinct native architecture
    PYTHONPATH=. python benchmarks/sweep.py timm           # the smallest model of every other kind
    PYTHONPATH=. python benchmarks/sweep.py resnet18 ...   # these tags

Each runs in a process of its own. It needs Linux, and downloads nothing.
"""

import json
import os
import re
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import psutil
import transformers

import pipeline
from pipeline import recipe
from pipeline.checks.records import VerificationError
from pipeline.core.filenames import WEIGHTS
from pipeline.core.files import File
from pipeline.formats.tensors import save_safetensors
from pipeline.models import conversion, families, timm_model
from pipeline.models.folders.timm_format import blueprint_of_tag
from pipeline.models.records import ModelFiles
from pipeline.sources import kinds, timm_registry
from tests.support import micro

SLACK = 300e6  # bytes that a conversion may need beyond three times the weights


def skeleton(tag):
    return timm_model.build(blueprint_of_tag(tag))


def size(model):
    return 4 * sum(parameter.numel() for parameter in model.parameters())


def choose(format):
    """Lists of tags that are one network, each with the cheapest first."""
    if format not in ("transformers", "timm"):
        return [[(size(skeleton(format)), None, format)]]
    groups = defaultdict(list)
    for tag in (tag.name for tag in pipeline.list_models() if tag.format == format and micro.BARE not in tag.name):
        model = skeleton(tag)
        key = timm_model.defining_module(tag.partition(".")[0])
        if format == "transformers":
            family = families.of(model)
            shapes = [(name, t.shape) for name, t in model.named_parameters() if model.num_classes not in t.shape]
            key = str((family.transformers_class(model), family.config(model), shapes))
        groups[key].append((size(model), model.pretrained_cfg["input_size"], tag))
    return sorted((sorted(group) for group in groups.values()), key=lambda group: group[0][0])


def write_weights(tag, path):
    model = timm_model.build(blueprint_of_tag(tag), "cpu")
    save_safetensors(path, micro.randomise(model).state_dict())


def memory(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def prove(tag, work):
    origin = timm_registry.lookup(tag)
    model = ModelFiles(folder=work, files={WEIGHTS: File.at(work / WEIGHTS)}, timm_name=origin.id)
    source = kinds.known()["model"].describe(origin, model, recipe.load([], {}).configure, None)
    folders = [Path(tempfile.mkdtemp(dir=work)) for _ in range(2)]
    configured = conversion.configure(folders[0], source)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = memory("VmRSS")
    verified = source.verify(model, conversion.convert(folders[1], source, model, configured), "cpu")
    if not all(check.ok for check in verified.checks):
        raise VerificationError(verified)
    return {"format": source.format, "weights": 4 * configured.parameters, "peak": memory("VmHWM") - before}


def alone(function, *args):
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(function, *args).result()


def main(asked):
    groups = [group for name in asked for group in alone(choose, name)]
    transformers.pipeline, transformers.AutoImageProcessor, transformers.TimmWrapperModel  # noqa: B018 (imports)
    counts = defaultdict(int)
    for group in groups:
        weights, _, tag = group[0]
        line, start = {"tag": tag, "tags": len(group)}, time.monotonic()
        if 3 * weights + SLACK > psutil.virtual_memory().available:
            line["result"] = "too large"
        else:
            with tempfile.TemporaryDirectory() as work:
                try:
                    alone(write_weights, tag, Path(work, WEIGHTS))
                    line |= alone(prove, tag, Path(work))
                    line["result"] = "ok" if line["peak"] <= 3 * line["weights"] + SLACK else "over its memory"
                except Exception as error:
                    line |= {"result": "failed", "error": str(error)[:700]}
        counts[line["result"]] += 1
        print(json.dumps(line | {"seconds": round(time.monotonic() - start)}), flush=True)
    print(json.dumps(counts))
    return int("failed" in counts or "over its memory" in counts)


if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"
    sys.exit(main(sys.argv[1:]))

"""Converts and verifies architectures at full size with random weights, and reports each one's peak memory.

    PYTHONPATH=. python benchmarks/sweep.py transformers   # every distinct native network
    PYTHONPATH=. python benchmarks/sweep.py timm           # the smallest model of every other kind
    PYTHONPATH=. python benchmarks/sweep.py dinov2 ...     # every distinct network of these families
    PYTHONPATH=. python benchmarks/sweep.py resnet18 ...   # these tags

A Vision Transformer past --max-gb or --max-gmacs is verified with all its widths and settings but fewer blocks,
and its line says so. Each network runs in a process of its own. It needs Linux, and downloads nothing.
"""

import argparse
import json
import os
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import psutil
import timm
import torch
import transformers

from pipeline import recipe
from pipeline.checks.records import VerificationError
from pipeline.core.filenames import CONFIG, WEIGHTS
from pipeline.core.files import File
from pipeline.formats.tensors import save_safetensors
from pipeline.models import conversion, description, families, labels, timm_model, timm_writer
from pipeline.models.folders.timm_format import TimmTag, blueprint_of_tag
from pipeline.models.records import ModelFiles
from pipeline.sources import kinds, timm_registry
from tests.support import micro

SLACK = 300e6  # bytes that a conversion may need beyond three times the weights


class Network(NamedTuple):
    weights: int  # in bytes
    input_size: tuple
    tag: str
    tags: int = 1  # how many tags are this network


def skeleton(tag):
    return timm_model.build(blueprint_of_tag(tag))


def network_of(tag, model):
    weights = 4 * sum(parameter.numel() for parameter in model.parameters())
    return Network(weights, tuple(model.pretrained_cfg["input_size"]), tag)


def format_of(tag):
    return description.format_of_tag(tag, recipe.load([], {}).configure)


def choose(asked):
    """Return the distinct networks of a format or a family, each under its cheapest tag, or else one tag's network."""
    family = families.known().get(asked)
    if not family and asked not in ("transformers", "timm"):
        return [network_of(asked, skeleton(asked))]
    groups = defaultdict(list)
    for tag in timm.list_pretrained():
        architecture = tag.partition(".")[0]
        if architecture == micro.BARE or (family and not timm_model.may_belong_to(architecture, [family])):
            continue
        choice = format_of(tag)
        if asked not in (choice.format, choice.family):
            continue
        model, key = skeleton(tag), timm_model.defining_module(architecture)
        if own := families.known().get(choice.family):
            shapes = [(name, t.shape) for name, t in model.named_parameters() if model.num_classes not in t.shape]
            key = str((own.transformers_class(model), own.config(model), shapes))
        groups[key].append(network_of(tag, model))
    return [min(group)._replace(tags=len(group)) for group in groups.values()]


def plan(network, limits):
    """Return the entries of a network's line that say how much of it can be verified within the limits."""
    model = skeleton(network.tag)
    fits = 3 * network.weights + SLACK <= min(limits.max_gb * 1e9, psutil.virtual_memory().available)
    if not (hasattr(model, "patch_embed") and hasattr(model, "blocks") and format_of(network.tag).family):
        return {} if fits else {"result": "too large"}
    if fits and (conversion.multiply_adds(model, list(network.input_size)) or 0) <= limits.max_gmacs * 1e9:
        return {}
    return {"blocks": f"{limits.blocks} of {len(model.blocks)}"}


def write_model(tag, work, blocks):
    """Write random weights for a tag. A shortened network also needs a config, since the registry lacks it."""
    blueprint = blueprint_of_tag(tag)
    if blocks:
        blueprint = blueprint.model_copy(update={"model_args": {"depth": blocks}})
        names = labels.names_of(TimmTag(ModelFiles.of_tag(tag), {}).labels())
        timm_writer.write_json(work / CONFIG, timm_writer.config(blueprint, names))
    model = micro.randomise(timm_model.build(blueprint, "cpu"))
    if (family := families.known().get(format_of(tag).family)) and family.projects and model.num_classes:
        model.head.bias.detach().zero_()  # as in every real tag
    save_safetensors(work / WEIGHTS, model.state_dict())


def memory(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def prove(tag, work, shortened):
    origin = timm_registry.lookup(tag)
    files = {path.name: File.at(path) for path in work.iterdir()}
    model = ModelFiles(folder=work, files=files, timm_name=None if shortened else origin.id)
    settings = recipe.load([], {"configure.format": "transformers" if shortened else "auto"}).configure
    source = kinds.known()["model"].describe(origin, model, settings, None)
    folders = [Path(tempfile.mkdtemp(dir=work)) for _ in range(2)]
    configured = conversion.configure(folders[0], source)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = memory("VmRSS")
    verified = source.verify(model, conversion.convert(folders[1], source, model, configured), "cpu")
    if not all(check.ok for check in verified.checks):
        raise VerificationError(verified)
    weights, peak = 4 * configured.parameters, memory("VmHWM") - before
    # The bound is for whole networks, since a few blocks have all of the feature maps and few of the weights.
    result = "ok with fewer blocks" if shortened else "ok" if peak <= 3 * weights + SLACK else "over its memory"
    return {"format": source.format, "family": source.family, "weights": weights, "peak": peak, "result": result}


def alone(function, *args):
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(function, *args).result()


def attempt(tag, blocks):
    """Verify a tag, with this number of blocks if one is given."""
    with tempfile.TemporaryDirectory() as work:
        try:
            alone(write_model, tag, Path(work), blocks)
            return alone(prove, tag, Path(work), bool(blocks))
        except Exception as error:
            return {"result": "failed", "error": str(error)[:700]}


def warm_up():
    """Verify a tiny model here, so that no network's process repeats the libraries' imports or counts their memory."""
    transformers.TimmWrapperModel  # noqa: B018 (imports)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # A pool of threads would not survive the forks.
    with tempfile.TemporaryDirectory() as work:
        write_model("test_vit.r160_in1k", Path(work), None)
        prove("test_vit.r160_in1k", Path(work), False)
    torch.set_num_threads(threads)


def earlier_lines(results):
    """Return each tag's last line in the file of results, unless that is a failure."""
    lines = map(json.loads, results.read_text().splitlines()) if results and results.exists() else ()
    latest = {line["tag"]: line for line in lines}
    return {tag: line for tag, line in latest.items() if line["result"] not in ("failed", "too large")}


def main(options):
    networks = sorted(network for asked in options.what for network in alone(choose, asked))
    warm_up()
    earlier, counts = earlier_lines(options.results), Counter()
    for network in networks:
        start = time.monotonic()
        line = {"tag": network.tag, "tags": network.tags} | alone(plan, network, options)
        if (done := earlier.get(network.tag)) and ("blocks" in line or "blocks" not in done):
            line = done
        else:
            line |= {} if "result" in line else attempt(network.tag, options.blocks if "blocks" in line else None)
            line["seconds"] = round(time.monotonic() - start)
            if options.results:
                with options.results.open("a") as results:
                    print(json.dumps(line), file=results)
        counts[line["result"]] += 1
        print(json.dumps(line), flush=True)
    print(json.dumps(counts))
    return int("failed" in counts or "over its memory" in counts)


if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", nargs="+", help="formats, families or tags")
    parser.add_argument("--max-gb", type=float, default=16, help="the most memory to plan for (default: 16)")
    parser.add_argument("--max-gmacs", type=float, default=float("inf"), help="the most multiply-adds, in billions")
    parser.add_argument("--blocks", type=int, default=2, help="how many a shortened network keeps (default: 2)")
    parser.add_argument("--results", type=Path, help="a file that keeps the lines; what it has verified is not rerun")
    sys.exit(main(parser.parse_args()))

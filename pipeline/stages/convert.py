"""Move the weights to their Transformers names, into a folder that `from_pretrained` can load."""

import shutil
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file

from pipeline import families
from pipeline.errors import CheckError
from pipeline.families import rules
from pipeline.records import CONFIG, PROCESSOR, WEIGHTS, Configured, Fetched, File, Model, Source
from pipeline.sources import timm_model


def run(work: Path, source: Source, fetch: Fetched, configure: Configured) -> Model:
    model = timm_model.load(source.name, fetch.weights.path)
    try:
        tensors = rules.forward(families.of(model).rules, timm_model.tensors(model))
    except rules.RuleError as error:
        raise CheckError(
            f"The key rules do not fit {source.name}: {error}.",
            "Install the timm version in hubship's constraints.txt, and report this.",
        ) from error
    # Written directly: Transformers 5 has other names in memory, which version 4 would silently leave random.
    try:
        save_file({key: tensor.contiguous() for key, tensor in tensors.items()}, work / WEIGHTS, {"format": "pt"})
    except SafetensorError as error:  # how safetensors reports a full disk
        raise OSError(None, str(error), str(work / WEIGHTS)) from error
    shutil.copyfile(configure.config.path, work / CONFIG)
    shutil.copyfile(configure.processor.path, work / PROCESSOR)
    files = {name: File.at(work / name) for name in (CONFIG, PROCESSOR, WEIGHTS)}
    return Model(folder=work, files=files, label_set=source.label_set)

"""Write the weights under the names of the release's format, into a folder that `from_pretrained` can load."""

import shutil
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from pipeline import families
from pipeline.errors import CheckError
from pipeline.families import rules
from pipeline.records import CONFIG, PROCESSOR, WEIGHTS, Configured, Fetched, File, Model, Source
from pipeline.sources import loading


def run(work: Path, source: Source, fetch: Fetched, configure: Configured) -> Model:
    try:
        model = loading.in_timm(source, fetch.model)
        native = source.format == "transformers"
        tensors = (
            families.to_transformers(families.known()[str(source.family)], model) if native else model.state_dict()
        )
    except rules.RuleError as error:
        raise CheckError(
            f"The key rules do not fit {source.id}: {error}.",
            "Install the timm version in hubship's constraints.txt, and report this.",
        ) from error
    # Written directly: Transformers 5 has other names in memory, which version 4 would silently leave random.
    try:
        save_file(_apart(tensors), work / WEIGHTS, {"format": "pt"})
    except SafetensorError as error:  # how safetensors reports a full disk
        raise OSError(None, str(error), str(work / WEIGHTS)) from error
    shutil.copyfile(configure.config.path, work / CONFIG)
    shutil.copyfile(configure.processor.path, work / PROCESSOR)
    files = {name: File.at(work / name) for name in (CONFIG, PROCESSOR, WEIGHTS)}
    return Model(folder=work, files=files, label_set=source.labels.label_set)


def _apart(tensors: rules.Tensors) -> dict[str, torch.Tensor]:
    """safetensors takes no tensor twice, and a few models use one layer under two names."""
    first = {tensor.data_ptr(): key for key, tensor in tensors.items()}
    return {key: (t if first[t.data_ptr()] == key else t.clone()).contiguous() for key, t in tensors.items()}

"""Write the Transformers config, with its label maps, and the image processor."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from pipeline import families
from pipeline.models import labels, processor
from pipeline.records import CONFIG, PROCESSOR, Configured, File, Source
from pipeline.sources import timm_model


def run(work: Path, source: Source) -> Configured:
    model = timm_model.skeleton(source.name)
    family = families.of(model)
    architecture = family.config(model)
    names = labels.display_names(source.label_set)
    preprocessing = processor.preprocessing(model.pretrained_cfg)

    transformers.AutoConfig.for_model(
        family.name,
        architectures=[family.transformers_class],
        dtype="float32",
        id2label=dict(enumerate(names)),
        label2id={name: index for index, name in enumerate(names)},
        **architecture,
    ).to_json_file(work / CONFIG)
    (work / PROCESSOR).write_bytes(json.dumps(processor.config(preprocessing), indent=2).encode() + b"\n")

    return Configured(
        family=family.name,
        config=File.at(work / CONFIG),
        processor=File.at(work / PROCESSOR),
        architecture=architecture,
        preprocessing=preprocessing,
        classes=len(names),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        multiply_adds=_multiply_adds(model),
    )


def _multiply_adds(skeleton: Any) -> int:
    with FlopCounterMode(display=False) as counter:
        skeleton(torch.empty(1, *skeleton.pretrained_cfg["input_size"], device="meta"))
    return int(counter.get_total_flops()) // 2

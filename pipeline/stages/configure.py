"""Write the config, with its label maps, and the image processor."""

import json
import re
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from timm.data import infer_imagenet_subset
from torch.utils.flop_counter import FlopCounterMode

from pipeline import families
from pipeline.models import labels, processor
from pipeline.records import CONFIG, PROCESSOR, Blueprint, Configured, File, Source
from pipeline.sources import timm_model


def run(work: Path, source: Source) -> Configured:
    model, cfg = timm_model.build(source.blueprint), source.blueprint.pretrained_cfg
    names = labels.names_of(source.labels)
    maps = {"id2label": dict(enumerate(names)), "label2id": {name: n for n, name in enumerate(names)}} if names else {}
    extras = maps | ({"problem_type": "multi_label_classification"} if source.labels.independent else {})
    family = families.known().get(source.family or "")
    architecture, native = {}, source.format == "transformers"
    if family and native:
        architecture = family.config(model)
        transformers.AutoConfig.for_model(
            family.name, architectures=[family.transformers_class(model)], dtype="float32", **extras, **architecture
        ).to_json_file(work / CONFIG)
        _write(work / PROCESSOR, processor.portable(cfg))
    else:
        _write(work / CONFIG, _timm_config(source.blueprint, model, names) | extras)
        _write(work / PROCESSOR, {"image_processor_type": processor.WRAPPER, "pretrained_cfg": cfg})

    used, for_tests = map(processor.preprocessing, (cfg, processor.at_resolution(cfg, "test")))
    papers = re.findall(r"\d{4}\.\d{4,5}", str(cfg.get("paper_ids", "")))
    return Configured(
        config=File.at(work / CONFIG),
        processor=File.at(work / PROCESSOR),
        architecture=architecture,
        title=family.title if family else source.blueprint.architecture,
        papers=tuple(dict.fromkeys([family.paper, *papers] if family else papers)),
        limits=family.limits if family and native else (),
        preprocessing=used,
        at_test_resolution=for_tests if for_tests != used else None,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        multiply_adds=_multiply_adds(model),
    )


def _timm_config(blueprint: Blueprint, model: Any, names: list[str]) -> dict[str, Any]:
    cfg, model_args = blueprint.pretrained_cfg, dict(blueprint.model_args)
    # Transformers builds the model without `pretrained_cfg`, and so for the size of the architecture's default tag.
    default = timm.get_pretrained_cfg(blueprint.architecture)
    if cfg.get("fixed_input_size") and not (default and list(default.input_size) == cfg["input_size"]):
        model_args.setdefault("img_size", cfg["input_size"][1:])
    if not names and infer_imagenet_subset(cfg):  # or both libraries would give the outputs ImageNet's names
        names = [f"LABEL_{index}" for index in range(cfg["num_classes"])]
    model_args.pop("num_classes", None)  # Transformers passes its own, and would raise
    return {
        "model_type": "timm_wrapper",
        "architecture": blueprint.architecture,
        "num_classes": cfg["num_classes"],
        "num_features": model.num_features,
        **({"model_args": model_args} if model_args else {}),
        "pretrained_cfg": cfg,
        **({"label_names": names} if names else {}),
    }


def _write(path: Path, document: dict[str, Any]) -> None:
    path.write_bytes(json.dumps(document, indent=2).encode() + b"\n")


def _multiply_adds(skeleton: Any) -> int | None:
    try:
        with FlopCounterMode(display=False) as counter:
            skeleton(torch.empty(1, *skeleton.pretrained_cfg["input_size"], device="meta"))
    except (RuntimeError, NotImplementedError):  # its code looks at values
        return None
    return int(counter.get_total_flops()) // 2

"""Write the config, with its label maps, and the image processor."""

import re
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from pipeline.core.filenames import CONFIG, PROCESSOR
from pipeline.core.files import File
from pipeline.models import families, labels, processor, timm_folder, timm_model
from pipeline.models.records import Configured
from pipeline.sources.records import ModelSource


def run(work: Path, source: ModelSource) -> Configured:
    cfg, names = source.blueprint.pretrained_cfg, labels.names_of(source.labels)
    maps = {"id2label": dict(enumerate(names)), "label2id": {name: n for n, name in enumerate(names)}} if names else {}
    extras = maps | ({"problem_type": "multi_label_classification"} if source.labels.independent else {})
    family, architecture = families.known().get(source.family or ""), {}
    if source.keeps_its_class:
        config = transformers.AutoConfig.for_model(**source.blueprint.model_args | extras)
        auto = transformers.AutoModelForImageClassification if source.labels.outputs else transformers.AutoModel
        with torch.device("meta"):
            model = auto.from_config(config).eval()
        config.to_json_file(work / CONFIG)
    elif family and source.format == "transformers":
        model = timm_model.build(source.blueprint)
        architecture = family.config(model)
        transformers.AutoConfig.for_model(
            family.name, architectures=[family.transformers_class(model)], dtype="float32", **extras, **architecture
        ).to_json_file(work / CONFIG)
    else:
        model = timm_model.build(source.blueprint)
        timm_folder.write_json(work / CONFIG, timm_folder.config(source.blueprint, names) | extras)
    in_timm = {"image_processor_type": processor.WRAPPER, "pretrained_cfg": cfg}
    timm_folder.write_json(work / PROCESSOR, in_timm if source.format == "timm" else processor.portable(cfg))

    used, for_tests = map(processor.preprocessing, (cfg, processor.at_resolution(cfg, "test")))
    papers = re.findall(r"\d{4}\.\d{4,5}", str(cfg.get("paper_ids", "")))
    return Configured(
        config=File.at(work / CONFIG),
        processor=File.at(work / PROCESSOR),
        architecture=architecture,
        title=family.title if family else source.blueprint.architecture,
        papers=tuple(dict.fromkeys([family.paper, *papers] if family else papers)),
        limits=family.limits if family and architecture else (),
        preprocessing=used,
        at_test_resolution=for_tests if for_tests != used else None,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        multiply_adds=_multiply_adds(model, cfg["input_size"]),
    )


def _multiply_adds(skeleton: Any, size: list[int]) -> int | None:
    try:
        with FlopCounterMode(display=False) as counter:
            skeleton(torch.empty(1, *size, device="meta"))
    except RuntimeError, NotImplementedError:  # its code looks at values
        return None
    return int(counter.get_total_flops()) // 2

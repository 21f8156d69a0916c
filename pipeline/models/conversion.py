"""Writes a described model in the format of its release: first its settings, then its weights."""

import re
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from pipeline.core.errors import CheckError
from pipeline.core.filenames import CONFIG, PROCESSOR, WEIGHTS
from pipeline.core.files import File
from pipeline.core.library_errors import explained
from pipeline.formats import tensors
from pipeline.models import embeddings, families, folders, labels, preprocessing, processor, timm_model, timm_writer
from pipeline.models.families import rules
from pipeline.models.records import Configured, Description, ModelFiles


def configure(work: Path, source: Description) -> Configured:
    """Write the config, with its label maps, and the image processor into `work`."""
    cfg, names = source.blueprint.pretrained_cfg, labels.names_of(source.labels)
    maps = {"id2label": dict(enumerate(names)), "label2id": {name: n for n, name in enumerate(names)}} if names else {}
    extras = maps | ({"problem_type": labels.PROBLEM_TYPES[True]} if source.labels.independent else {})
    extras |= {labels.NEGATIVE: source.labels.negative} if source.labels.negative else {}
    family, architecture = families.known().get(source.family or ""), {}
    if source.keeps_its_class:
        config = transformers.AutoConfig.for_model(**source.blueprint.model_args | extras)
        with torch.device("meta"):
            model = getattr(transformers, source.task.auto_class).from_config(config).eval()
        config.to_json_file(work / CONFIG)
    elif family and source.format == "transformers":
        model = timm_model.build(source.blueprint)
        architecture = family.config(model)
        transformers.AutoConfig.for_model(
            family.name, architectures=[family.transformers_class(model)], dtype="float32", **extras, **architecture
        ).to_json_file(work / CONFIG)
    else:
        model = timm_model.build(source.blueprint)
        timm_writer.write_json(work / CONFIG, timm_writer.config(source.blueprint, names) | extras)
    wrapper = {"image_processor_type": processor.WRAPPER, "pretrained_cfg": cfg}
    own = cfg["processor"] if source.keeps_its_class else {}
    timm_writer.write_json(work / PROCESSOR, wrapper if source.format == "timm" else own or processor.portable(cfg))

    used, for_testing = map(preprocessing.from_timm, (cfg, processor.at_resolution(cfg, "test")))
    papers = re.findall(r"\d{4}\.\d{4,5}", str(cfg.get("paper_ids", "")))
    return Configured(
        config=File.at(work / CONFIG),
        processor=File.at(work / PROCESSOR),
        architecture=architecture,
        title=family.title if family else source.blueprint.architecture,
        papers=tuple(dict.fromkeys([family.paper, *papers] if family else papers)),
        limits=family.limits if family and architecture else (),
        preprocessing=used._replace(bgr=bool(own.get("do_flip_channel_order"))),
        at_test_resolution=for_testing if for_testing != used else None,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        multiply_adds=_multiply_adds(model, cfg["input_size"]),
        embedding=None if source.labels.are_known else embeddings.describe(model, cfg["input_size"]),
    )


def convert(work: Path, source: Description, model: ModelFiles, configured: Configured) -> ModelFiles:
    """Fill `work` with a folder that `from_pretrained` loads: the weights under their new names, and the settings."""
    # Not `save_pretrained`: Transformers 5 has other names in memory, which version 4 would silently leave random.
    tensors.save_safetensors(work / WEIGHTS, _released_tensors(source, model))
    shutil.copyfile(configured.config.path, work / CONFIG)
    shutil.copyfile(configured.processor.path, work / PROCESSOR)
    files = {name: File.at(work / name) for name in (CONFIG, PROCESSOR, WEIGHTS)}
    return ModelFiles(folder=work, files=files, label_set=source.labels.label_set)


def load_in_timm(source: Description, model: ModelFiles) -> Any:
    """Load the described model as a timm model, whichever format its files have."""
    folder = folders.of(model)
    if folder.format == "timm":
        return folder.load()
    family, skeleton = families.known()[str(source.family)], timm_model.build(source.blueprint)
    with explained("The source's weights do not fit its config", "Give a model as Transformers saves it."):
        known, _ = families.split_by_rules(family, skeleton, folder.stored_tensors())
        return timm_model.with_tensors(source.blueprint, rules.iter_backward(family.rules(skeleton), known))


def _released_tensors(source: Description, model: ModelFiles) -> rules.Tensors:
    if source.keeps_its_class:
        return tensors.in_fp32(folders.of(model).stored_tensors())
    loaded = load_in_timm(source, model)
    if source.format == "timm":
        return dict(loaded.state_dict())
    try:
        return families.to_transformers(families.known()[str(source.family)], loaded)
    except rules.RuleError as error:
        raise CheckError(
            f"The key rules do not fit {source.blueprint.architecture}: {error}.",
            "Install the timm version in hubship's constraints.txt, and report this.",
        ) from error


def _multiply_adds(skeleton: Any, size: list[int]) -> int | None:
    try:
        with FlopCounterMode(display=False) as counter:
            skeleton(torch.empty(1, *size, device="meta"))
    except RuntimeError, NotImplementedError:  # The model's code looks at values, which the meta device lacks.
        return None
    return int(counter.get_total_flops()) // 2

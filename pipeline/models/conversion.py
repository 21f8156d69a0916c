"""Writes a described model in the format of its release: first its settings, then its weights."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from pipeline.core.errors import CheckError, InputError
from pipeline.core.filenames import CONFIG, PROCESSOR, WEIGHTS
from pipeline.core.files import File
from pipeline.core.library_errors import explained
from pipeline.formats import tensors
from pipeline.models import (
    config_names,
    embeddings,
    families,
    folders,
    labels,
    preprocessing,
    pretrained,
    processor,
    timm_model,
    timm_writer,
)
from pipeline.models.families import rules
from pipeline.models.families.structure import NotRepresentableError
from pipeline.models.records import Blueprint, Configured, Description, ModelFiles


def configure(work: Path, source: Description) -> Configured:
    """Write the config, with its label maps, and the image processor into `work`."""
    cfg, names = source.blueprint.pretrained_cfg, labels.names_of(source.labels)
    maps = {"id2label": dict(enumerate(names)), "label2id": {name: n for n, name in enumerate(names)}} if names else {}
    extras = maps | ({"problem_type": config_names.PROBLEM_TYPES[True]} if source.labels.independent else {})
    extras |= {config_names.NEGATIVE: source.labels.negative} if source.labels.negative else {}
    family, architecture = families.known().get(source.family or ""), {}
    if source.keeps_its_class:
        config = transformers.AutoConfig.for_model(**source.blueprint.model_args | extras)
        model = pretrained.skeleton(config, source.task.auto_class)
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
    title, paper = family.credit(source.blueprint.architecture) if family else (source.blueprint.architecture, None)
    return Configured(
        config=File.at(work / CONFIG),
        processor=File.at(work / PROCESSOR),
        architecture=architecture,
        title=title,
        papers=tuple(dict.fromkeys([paper, *papers] if paper else papers)),
        limits=(*(family.limits if family and architecture else ()), *_activation_warning(source.blueprint)),
        has_classifier_class=source.format == "timm" or _has_classifier_class(source),
        preprocessing=used._replace(bgr=bool(own.get("do_flip_channel_order"))),
        at_test_resolution=for_testing if for_testing != used else None,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        multiply_adds=multiply_adds(model, cfg["input_size"]),
        embedding=None if source.labels.are_known else embeddings.describe(model, cfg["input_size"]),
    )


def convert(work: Path, source: Description, model: ModelFiles, configured: Configured) -> ModelFiles:
    """Fill `work` with a folder that `from_pretrained` loads: the weights under their new names, and the settings."""
    with ThreadPoolExecutor(1) as writer:
        weights = writer.submit(_save, work / WEIGHTS, _released_tensors(source, model))
        # Writing and hashing leave Python idle, so it imports what the checks will load these files with.
        transformers.PreTrainedModel, transformers.pipeline  # noqa: B018
    shutil.copyfile(configured.config.path, work / CONFIG)
    shutil.copyfile(configured.processor.path, work / PROCESSOR)
    files = {name: File.at(work / name) for name in (CONFIG, PROCESSOR)} | {WEIGHTS: weights.result()}
    return ModelFiles(folder=work, files=files, label_set=source.labels.label_set)


def load_in_timm(source: Description, model: ModelFiles) -> Any:
    """Load the described model as a timm model, whichever format its files have."""
    folder = folders.of(model)
    if folder.format == "timm":
        return folder.load()
    family, skeleton = families.known()[str(source.family)], timm_model.build(source.blueprint)
    remedy = "Give a model as Transformers saves it. If timm cannot hold it, leave --format timm out."
    with explained(f"The source's weights do not fit timm's {source.blueprint.architecture}", remedy):
        known, _ = families.split_by_rules(family, skeleton, folder.stored_tensors())
        return timm_model.with_tensors(source.blueprint, rules.iter_backward(family.rules(skeleton), known))


def _save(path: Path, released: rules.Tensors) -> File:
    # Not `save_pretrained`: Transformers 5 has other names in memory, which version 4 would silently leave random.
    tensors.save_safetensors(path, released)
    return File.at(path)


def _released_tensors(source: Description, model: ModelFiles) -> rules.Tensors:
    if source.keeps_its_class:
        return tensors.in_fp32(folders.of(model).stored_tensors())
    loaded = load_in_timm(source, model)
    if source.format == "timm":
        return dict(loaded.state_dict())
    try:
        return families.to_transformers(families.known()[str(source.family)], loaded)
    except NotRepresentableError as error:
        raise InputError(
            f"These weights cannot be released as a Transformers model: {error}.",
            "Use --format timm.",
        ) from error
    except rules.RuleError as error:
        raise CheckError(
            f"The key rules do not fit {source.blueprint.architecture}: {error}.",
            "Install the timm version in hubship's constraints.txt, and report this.",
        ) from error


def _has_classifier_class(source: Description) -> bool:
    config_class = transformers.CONFIG_MAPPING[source.family or source.blueprint.architecture]
    return config_class in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING


def _activation_warning(blueprint: Blueprint) -> list[str]:
    """Return a sentence for a CLIP tag that timm runs with another activation than it was trained with."""
    is_noted = "natively QuickGELU" in str(blueprint.pretrained_cfg.get("notes"))
    if not is_noted or "quickgelu" in blueprint.architecture or "act_layer" in blueprint.model_args:
        return []
    return [
        f"These weights were trained with QuickGELU, and timm's `{blueprint.architecture}` runs them with GELU, as "
        "this model does. For the original embeddings, use the timm model with `quickgelu` in its name."
    ]


def multiply_adds(skeleton: Any, size: list[int]) -> int | None:
    """Return the multiply-adds for one image, or None if the model does not run on the meta device."""
    try:
        with FlopCounterMode(display=False) as counter:
            skeleton(torch.empty(1, *size, device="meta"))
    except RuntimeError, NotImplementedError:  # The model's code looks at values, which the meta device lacks.
        return None
    return int(counter.get_total_flops()) // 2

"""Faults to inject into a good release folder of the micro model."""

import json

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageClassification

from pipeline.checks.subject import Subject
from pipeline.core.files import File
from pipeline.models import devices
from pipeline.models.records import ModelFiles
from pipeline.sources import addresses
from pipeline.tasks.base import Labels

BLOCK = "swin.encoder.layers.1.blocks.0."


def subject(name, weights, folder):
    """A release folder against the ImageNet-1k tag that it was made from."""
    source = ModelFiles(folder=weights.parent, files={weights.name: File.at(weights)}, timm_name=name)
    labels = Labels(outputs=1000, label_set="imagenet-1k")
    return Subject.of(source, labels, addresses.origin_of_model(str(folder), None).local, devices.choose("auto"))


def edit_json(name, change):
    def inject(folder):
        document = json.loads((folder / name).read_text())
        change(document)
        (folder / name).write_text(json.dumps(document))

    return inject


def config(**fields):
    return edit_json("config.json", lambda document: document.update(fields))


def processor(**fields):
    return edit_json("preprocessor_config.json", lambda document: document.update(fields))


def weights(change):
    def inject(folder):
        tensors = {key: tensor.clone() for key, tensor in load_file(folder / "model.safetensors").items()}
        tensors.update(change(tensors))
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})

    return inject


def swap(a, b):
    return weights(
        lambda t: {BLOCK + x + end: t[BLOCK + y + end] for x, y in ((a, b), (b, a)) for end in (".weight", ".bias")}
    )


def without(key):
    def change(tensors):
        del tensors[key]
        return {}

    return weights(change)


def relabel(change):
    def edit(document):
        names = change([document["id2label"][str(index)] for index in range(1000)])
        document.update(id2label=dict(enumerate(names)), label2id={name: i for i, name in enumerate(names)})

    return edit_json("config.json", edit)


def in_memory_names(folder):
    tensors = AutoModelForImageClassification.from_pretrained(folder).state_dict()
    save_file({key: tensor.clone() for key, tensor in tensors.items()}, folder / "model.safetensors", {"format": "pt"})


def one_ulp(tensors):
    tensors["classifier.bias"].view(torch.int32)[7] += 1
    return {}


# name: (fault, checks that must fail, further checks that may)
FAULTS = {
    "epsilon 1e-12": (config(layer_norm_eps=1e-12), "features", ""),
    "epsilon 1e-6": (config(layer_norm_eps=1e-6), "features", ""),
    "tanh GELU": (config(hidden_act="gelu_pytorch_tanh"), "features", "pipeline"),
    "loads as fp16": (config(dtype="float16"), "features", "pipeline"),
    "key biases zeroed": (weights(lambda t: {k: v * 0 for k, v in t.items() if "key.bias" in k}), "weights", ""),
    "one bit": (weights(one_ulp), "weights", "features"),
    "rounded through fp16": (
        weights(lambda t: {k: v.half().float() for k, v in t.items() if v.is_floating_point()}),
        "weights features",
        "pipeline",
    ),
    "q and k swapped": (swap("attention.self.query", "attention.self.key"), "weights features pipeline", ""),
    "norms swapped": (swap("layernorm_before", "layernorm_after"), "weights features pipeline", ""),
    "NaN": (weights(lambda t: {"classifier.bias": t["classifier.bias"] * torch.nan}), "weights features pipeline", ""),
    "index buffer missing": (without(BLOCK + "attention.self.relative_position_index"), "weights", ""),
    "tensor missing": (without("swin.layernorm.bias"), "weights features pipeline", ""),
    "tensor unexpected": (weights(lambda t: {"extra": torch.ones(1)}), "weights", ""),
    "config drops the biases": (config(qkv_bias=False), "weights features pipeline", ""),
    "in-memory names": (in_memory_names, "weights", ""),
    "wrong mean": (processor(image_mean=[0.5] * 3), "processor", ""),
    "wrong std": (processor(image_std=[0.5] * 3), "processor", ""),
    "mean off by 0.001": (processor(image_mean=[0.486, 0.456, 0.406]), "processor", ""),
    "squash": (processor(size={"height": 64, "width": 64}), "processor", ""),
    "squash, then crop": (processor(size={"height": 71, "width": 71}), "processor", ""),
    "edge off by one": (processor(size={"shortest_edge": 72}), "processor", ""),
    "bilinear": (processor(resample=2), "processor", ""),
    "no RGB conversion": (processor(do_convert_rgb=False), "processor", ""),
    "field left to a default": (edit_json("preprocessor_config.json", lambda d: d.pop("resample")), "processor", ""),
    "shuffled labels": (relabel(lambda names: names[1:] + names[:1]), "labels", ""),
    "two cranes as one": (relabel(lambda names: [n.partition(" (n0")[0] for n in names]), "labels", ""),
    "placeholder labels": (relabel(lambda names: [f"LABEL_{i}" for i in range(1000)]), "labels", ""),
    "a label too few": (relabel(lambda names: names[:-1]), "weights features labels pipeline", ""),
    "label2id empty": (config(label2id={}), "labels", ""),
    "label2id has an extra": (edit_json("config.json", lambda d: d["label2id"].update(crane=134)), "labels", ""),
    "sigmoid scores": (config(problem_type="multi_label_classification"), "pipeline", ""),
}

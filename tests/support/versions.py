"""Versions of a tiny model of each task, as folders in timm's format, and their answers without hubship."""

import copy
import json
from functools import cache
from pathlib import Path

import timm
import torch
from timm.models._hub import save_for_hf

from tests.support import shades, shapes

ENCODED, TRUTHS = shapes.made(90, 1)
RED = ["plain", "red"]
TINTS = ["grey", "red", "green", "yellow"]  # by whether a photo has the red square, and the green one
TINT = TRUTHS[:, 0] + 2 * TRUTHS[:, 1]
_PIXELS = {
    "input_size": (3, 32, 32),
    "crop_pct": 0.8,
    "interpolation": "bilinear",
    "mean": shades.MEAN,
    "std": shades.STD,
}
_RECORDS = {
    "binary": {"label_names": RED[1:], "negative_label": RED[0]},
    "multi-label": {"label_names": shapes.COLOURS, "problem_type": "multi_label_classification"},
    "single-label": {"label_names": TINTS},
    "embedding": {},
}
_HEADS = {
    "binary": [[1, 0, 0]],
    "multi-label": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    "single-label": [[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]],
    "embedding": [],
}
_trained = cache(shapes.trained)


def model(task, damage=0.0, mix=None):
    """Return a model of the task. `damage` adds noise to its layers, and `mix` says how its head joins the colours."""
    network, random = copy.deepcopy(_trained(3)), torch.Generator().manual_seed(0)
    colours, head = network.fc, torch.tensor(mix or _HEADS[task]).float()
    network.reset_classifier(len(head))
    if len(head):
        network.fc.load_state_dict({name: head @ tensor for name, tensor in colours.state_dict().items()})
    for weight in (one for one in network.parameters() if one.ndim == 4):
        weight.data += damage * weight.data.std() * torch.randn(weight.shape, generator=random)
    if damage and task == "embedding":  # Noise hardly moves a photo's neighbours, so this one is also colour-blind.
        next(network.parameters()).data[:, :2] = 0
    return network.eval()


def save(folder, task, damage=0.0, mix=None, **records):
    """Write a model to `folder`, and return its outputs for `ENCODED`."""
    network = model(task, damage, mix)
    network.pretrained_cfg = timm.get_pretrained_cfg("test_resnet").to_dict() | _PIXELS
    network.pretrained_cfg |= {"test_input_size": None, "test_crop_pct": None}
    Path(folder).mkdir(parents=True)
    save_for_hf(network, str(folder), safe_serialization=True)
    config = json.loads(Path(folder, "config.json").read_bytes())
    Path(folder, "config.json").write_text(json.dumps(config | _RECORDS[task] | records))
    with torch.no_grad():
        return network(shapes.pixels(ENCODED)).numpy()


def dataset(task, folder="val", names=TINTS):
    """Write the photos with their labels for the task."""
    if task == "multi-label":
        return shapes.in_table(folder, ENCODED, TRUTHS)
    return shapes.in_folders(
        folder, ENCODED, [RED[n] for n in TRUTHS[:, 0]] if task == "binary" else [names[n] for n in TINT]
    )


def judged(task, outputs):
    """Return the leading metric in percent, and the number of mistakes on each photo."""
    from sklearn import metrics

    if task == "binary":
        return 100 * metrics.roc_auc_score(TRUTHS[:, 0], outputs[:, 0]), ((outputs[:, 0] >= 0) != TRUTHS[:, 0]) * 1
    if task == "multi-label":
        return 100 * metrics.average_precision_score(TRUTHS, outputs), ((outputs >= 0) != TRUTHS).sum(1)
    if task == "embedding":
        nearest = metrics.pairwise_distances(outputs.astype(float), metric="cosine").argsort(1)[:, 1]
    wrong = (TINT[nearest] if task == "embedding" else outputs.argmax(1)) != TINT
    return 100 - 100 * wrong.mean(), wrong * 1

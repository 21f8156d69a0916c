from types import SimpleNamespace

import pytest

import pipeline
from pipeline import tasks
from pipeline.core import registry, resources
from pipeline.tasks.base import Labels


@pytest.mark.parametrize(
    ("package", "variable", "names"),
    [
        ("tasks", "TASK", ["binary", "embedding", "multi-label", "single-label"]),
        ("targets", "TARGET", ["ncnn", "onnx", "onnx-fp16", "onnx-int8", "web"]),
        ("sources.kinds", "KIND", ["checkpoint", "keras", "lora", "model", "module", "ncnn", "run"]),
    ],
)
def test_each_member_has_the_name_of_its_file(package, variable, names):
    members = registry.members(package, variable)
    assert list(members) == [member.name for member in members.values()] == names


def test_the_highest_rank_wins_and_a_tie_is_refused():
    low, high, rival = (SimpleNamespace(name=name, rank=rank) for name, rank in (("low", 0), ("high", 1), ("rival", 1)))
    assert registry.most_specific([low, high], "It") is registry.most_specific([high, low], "It") is high
    with pytest.raises(pipeline.InputError, match="both high and rival"):
        registry.most_specific([low, high, rival], "It")


@pytest.mark.parametrize(
    ("labels", "name", "output"),
    [
        (Labels(outputs=1000, label_set="imagenet-1k"), "single-label", "logits"),
        (Labels(outputs=2, names=("cat", "dog")), "single-label", "logits"),
        (Labels(outputs=512), "embedding", "logits"),
        (Labels(outputs=0), "embedding", "pooler_output"),
    ],
)
def test_a_head_decides_the_task(labels, name, output):
    task = tasks.of(labels)
    assert (task.name, task.output_name, (resources.MODEL_CARDS / task.template).is_file()) == (name, output, True)

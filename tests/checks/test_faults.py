"""Each fault is injected into a good release on disk, and must fail exactly the checks that can see it."""

import shutil

import pytest
import torch

from pipeline import checks, families
from pipeline.checks.subject import Subject
from pipeline.models import devices
from tests.support.faults import FAULTS, weights


@pytest.fixture
def verify(micro_model, micro_release, tmp_path):
    def run(fault):
        folder = shutil.copytree(micro_release, tmp_path / "release")
        fault(folder)
        subject = Subject(micro_model, families.of(micro_model), "imagenet-1k", folder, devices.choose("auto"))
        return {check.name: check for check in checks.run(subject).checks}

    return run


def test_an_untouched_release_passes_and_leaves_the_source_alone(verify, micro_model):
    before = {key: tensor.clone() for key, tensor in micro_model.state_dict().items()}
    assert [check.ok for check in verify(lambda folder: None).values()] == [True] * 5
    torch.testing.assert_close(micro_model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("name", FAULTS)
def test_fault_fails_the_checks_that_can_see_it(name, verify):
    fault, must, may = FAULTS[name]
    failed = {check.name for check in verify(fault).values() if not check.ok}
    assert set(must.split()) <= failed <= set(f"{must} {may}".split())


@pytest.mark.parametrize(
    ("key", "stage"),
    [
        ("swin.embeddings.norm.weight", "embeddings"),
        ("swin.encoder.layers.0.blocks.1.output.dense.weight", "stage 1"),
        ("swin.encoder.layers.0.downsample.reduction.weight", "stage 2"),
        ("swin.encoder.layers.2.blocks.0.attention.self.relative_position_bias_table", "stage 3"),
        ("swin.layernorm.weight", "final norm"),
        ("classifier.weight", "logits"),
    ],
)
def test_a_failure_names_the_first_stage_that_diverges(key, stage, verify):
    found = verify(weights(lambda tensors: {key: tensors[key] * 1.0001}))
    assert found["features"].detail.startswith(f"first divergence at {stage}:")
    assert "the bits differ" in found["weights"].detail

"""Each fault is injected into a good release on disk, and must fail exactly the checks that can see it."""

import shutil

import pytest
import torch
from safetensors.torch import save_file

from pipeline.checks import suite
from tests.support import micro
from tests.support.faults import FAULTS, relabel, subject, weights


@pytest.fixture
def faulty(micro_model, micro_release, tmp_path):
    def make(fault):
        folder = shutil.copytree(micro_release, tmp_path / "release")
        fault(folder)
        save_file(micro_model.state_dict(), tmp_path / "source.safetensors")
        return subject(micro.NAME, tmp_path / "source.safetensors", folder)

    return make


@pytest.fixture
def verify(faulty):
    return lambda fault: {check.name: check for check in suite.run(faulty(fault)).checks}


def test_an_untouched_release_passes_and_leaves_the_source_alone(faulty, micro_model):
    untouched = faulty(lambda folder: None)
    assert [check.ok for check in suite.run(untouched).checks] == [True] * 5
    torch.testing.assert_close(untouched.reference.state_dict(), micro_model.state_dict(), rtol=0, atol=0)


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


FIRST_NAMES = relabel(
    lambda names: [name if " (n0" in name or "maillot" in name else name.split(",")[0] for name in names]
)


@pytest.mark.parametrize(
    ("fault", "check", "ok", "effect"),
    [
        (FAULTS["index buffer missing"][0], "weights", True, "harmless"),
        (FAULTS["tensor unexpected"][0], "weights", True, "harmless"),
        (FAULTS["key biases zeroed"][0], "weights", False, "harmless"),
        (FAULTS["q and k swapped"][0], "weights", False, "changes answers"),
        (FAULTS["in-memory names"][0], "weights", False, "changes answers"),
        (FAULTS["epsilon 1e-6"][0], "features", False, "harmless"),
        (FAULTS["field left to a default"][0], "processor", True, "harmless"),
        (FAULTS["no RGB conversion"][0], "processor", True, "harmless"),
        (FAULTS["mean off by 0.001"][0], "processor", False, "harmless"),
        (FAULTS["wrong mean"][0], "processor", False, "changes answers"),
        (FAULTS["bilinear"][0], "processor", False, "changes answers"),
        (FIRST_NAMES, "labels", True, "harmless"),
        (FAULTS["two cranes as one"][0], "labels", False, "harmless"),
        (FAULTS["shuffled labels"][0], "labels", False, "changes answers"),
        (FAULTS["placeholder labels"][0], "labels", False, "changes answers"),
    ],
)
def test_an_audit_tells_a_harmless_difference_from_one_that_changes_answers(fault, check, ok, effect, faulty):
    found = next(one for one in suite.audit(faulty(fault)) if one.name == check)
    assert (found.ok, found.effect) == (ok, effect), found.detail

"""The outputs that the checks computed show a source to be sound only where they leave no doubt."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from pipeline.checks import soundness, suite, tracing
from pipeline.checks.subject import Outputs
from pipeline.core.errors import InputError
from tests.support import micro
from tests.support.faults import subject


@pytest.fixture
def checked(micro_model, micro_release, tmp_path):
    save_file(micro_model.state_dict(), tmp_path / "source.safetensors")
    found = subject(micro.NAME, tmp_path / "source.safetensors", micro_release)
    return found, suite.run(found)


def test_a_sound_source_does_not_run_again(checked, monkeypatch):
    monkeypatch.setattr(tracing, "forward", lambda *arguments: pytest.fail("the source ran again"))
    soundness.require_varying_output(*checked)


@pytest.mark.parametrize("seen", [[], [1.0], [1.0, 1.0], [1.0, 1.000001], [1.0, torch.inf], [1.0, 2.0, torch.nan]])
def test_a_constant_is_found_whatever_doubtful_outputs_were_seen(seen, checked):
    found, verified = checked
    found.reference.head.fc.weight.detach().zero_()
    found = replace(found, source_outputs=Outputs())
    for value in seen:
        found.source_outputs.keep(torch.rand(3), torch.tensor([value]))
    with pytest.raises(InputError, match="constant output"):
        soundness.require_varying_output(found, verified)


def test_an_output_is_reused_only_for_the_same_bits():
    outputs, pixels = Outputs(), torch.ones(3)
    outputs.keep(pixels, kept := torch.tensor(7.0))
    assert outputs.for_pixels(pixels.clone(), torch.sum) is kept
    for other in (pixels.double(), pixels[None], pixels.nextafter(2 * pixels)):
        assert outputs.for_pixels(other, torch.sum) == other.sum()

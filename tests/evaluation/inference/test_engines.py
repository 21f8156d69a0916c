import pytest
import torch

from pipeline.evaluation.classifier import Classifier
from pipeline.evaluation.inference import engines, swin
from tests.support import micro, outside

CPU = torch.device("cpu")


def classifier(model, side, weights=None):
    probe = torch.randn(2, 3, side, side, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return Classifier(model, None, None, weights, probe, model(probe))


def error(forward, model, side):
    """On other inputs than the probe, as a share of the largest logit."""
    x = torch.randn(5, 3, side, side, generator=torch.Generator().manual_seed(1))
    with torch.no_grad():
        return (forward(x) - model(x)).abs().max() / model(x).abs().max()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("side", "shape"),
    [(64, {}), (112, {"window_size": 7, "depths": (2, 3, 2)}), (96, {"window_size": 12}), (32, {"patch_size": 2})],
)
def test_the_lean_swin_is_timms(side, shape, dtype):
    model = micro.randomised(micro.NAME, img_size=side, **shape)
    forward = swin.build(model.state_dict(), side, CPU, dtype)
    assert error(forward, model, side) < 16 * torch.finfo(dtype).eps


def test_a_gpus_swin_has_all_its_tensors_on_the_device(micro_model):
    meta = torch.device("meta")  # like a GPU, it refuses a tensor that was left on the CPU
    logits = swin.build(micro_model.state_dict(), 64, meta, torch.float16)(torch.empty(3, 3, 64, 64, device=meta))
    assert (logits.shape, logits.dtype, logits.device) == ((3, 1000), torch.float32, meta)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("capability", ["AVX2", "AVX512"])
def test_either_library_for_linear_layers_works(capability, micro_model, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    with torch.no_grad():
        exact, _ = engines.build(classifier(micro_model, 64, micro_model.state_dict()), [CPU], None)
    assert exact.name == "swin"
    assert error(exact.forwards[CPU], micro_model, 64) < 1e-5


LINEAR = """
import torch
from pipeline.evaluation.inference.layers import linear
torch.backends.cpu.get_cpu_capability = lambda: "AVX512"
for dtype in (torch.float32, torch.bfloat16, torch.float16):
    print(linear(torch.full((1, 4), 2.0), torch.ones(1), torch.device("cpu"), dtype)(torch.ones(1, 4)).item())
"""


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_a_linear_layer_runs_in_a_precision_that_onednn_lacks_on_this_cpu():
    # oneDNN reads this limit once, so it takes a new process. With it, no CPU has either half precision.
    assert outside.python("-c", LINEAR, ONEDNN_MAX_CPU_ISA="AVX2").stdout.split() == ["9.0"] * 3


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_convnext", "test_efficientnet"])
def test_any_model_gets_both_precisions_and_stays_untouched(name):
    model = micro.randomised(name)
    published = classifier(model, 160)
    with torch.no_grad():
        exact, quick = engines.build(published, [CPU], torch.bfloat16)
        assert torch.equal(model(published.probe), published.probe_logits)
    assert (exact.name, exact.precision, quick.precision) == ("tuned", "fp32", "bf16")
    assert error(exact.forwards[CPU], model, 160) < 1e-5 < error(quick.forwards[CPU], model, 160) < 0.1


def test_a_swin_that_the_lean_pass_gets_wrong_runs_by_its_own_code():
    model = micro.randomised(micro.NAME)
    for block in (block for stage in model.layers for block in stage.blocks):
        block.mlp.act.approximate = "tanh"
    with torch.no_grad():
        exact, quick = engines.build(classifier(model, 64, model.state_dict()), [CPU], torch.bfloat16)
    assert (exact.name, quick.name) == ("tuned", "tuned")


def test_without_a_working_engine_the_published_model_runs_in_fp32(micro_model, monkeypatch):
    def broken(model, place, dtype):
        raise AttributeError("no such operator")

    monkeypatch.setattr(engines, "CANDIDATES", {"broken": broken, "wrong": lambda *_: lambda x: torch.zeros(2, 1000)})
    exact, quick = engines.build(classifier(micro_model, 64), [CPU], torch.bfloat16)
    assert (exact.name, quick, error(exact.forwards[CPU], micro_model, 64)) == ("published", None, 0)

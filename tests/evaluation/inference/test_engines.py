import pytest
import torch
from timm.models.byobnet import MobileOneBlock
from torch import nn

from pipeline.evaluation.classifier import Classifier
from pipeline.evaluation.inference import engines, swin
from pipeline.evaluation.inference.observation import observe
from tests.support import micro, outside

CPU = torch.device("cpu")


def classifier(model, side, weights=None):
    probe = torch.randn(2, 3, side, side, generator=torch.Generator().manual_seed(0))
    return Classifier(model, None, None, weights, probe, *observe(model, probe))


@pytest.fixture
def any_model_may_round(monkeypatch):
    """The tests' models are too narrow to gain by it."""
    monkeypatch.setattr(engines, "_PRODUCTS_PER_VALUE_FOR_ROUNDING", 0)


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
def test_any_model_gets_both_precisions_and_stays_untouched(name, any_model_may_round):
    model = micro.randomised(name)
    published = classifier(model, 160)
    with torch.no_grad():
        exact, cheaper = engines.build(published, [CPU], torch.bfloat16)
        quick = cheaper.build()
        assert torch.equal(model(published.probe), published.probe_logits)
    assert (exact.name, exact.precision, quick.precision) == ("tuned", "fp32", "bf16")
    assert error(exact.forwards[CPU], model, 160) < 1e-5 < error(quick.forwards[CPU], model, 160) < 0.1


def test_a_swin_that_the_lean_pass_gets_wrong_runs_by_its_own_code(any_model_may_round):
    model = micro.randomised(micro.NAME)
    for block in (block for stage in model.layers for block in stage.blocks):
        block.mlp.act.approximate = "tanh"
    with torch.no_grad():
        exact, cheaper = engines.build(classifier(model, 64, model.state_dict()), [CPU], torch.bfloat16)
        assert (exact.name, cheaper.build().name) == ("tuned", "tuned")


def test_without_a_working_engine_the_published_model_runs_in_fp32(micro_model, monkeypatch):
    def broken(model, place, dtype):
        raise AttributeError("no such operator")

    monkeypatch.setattr(engines, "CANDIDATES", {"broken": broken, "wrong": lambda *_: lambda x: torch.zeros(2, 1000)})
    exact, quick = engines.build(classifier(micro_model, 64), [CPU], torch.bfloat16)
    assert (exact.name, quick, error(exact.forwards[CPU], micro_model, 64)) == ("published", None, 0)


needs_onnx_runtime = pytest.mark.skipif(not outside.ON_3_14, reason="ONNX Runtime has no build for this Python")


def built(model, side=32, half=None, **work):
    with torch.no_grad():
        return engines.build(classifier(model.eval(), side), [CPU], half, **work)


def network(*layers):
    return micro.randomise(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10))).eval()


class Shortcut(nn.Module):
    """Its convolution's result goes to the batch norm and also around it, so the two cannot be joined."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)

    def forward(self, x):
        return self.norm(x := self.conv(x)) + x


class Moody(nn.Module):
    """It treats bright photos otherwise, which neither the trace's input nor the probe is."""

    def forward(self, x):
        return -x if x.mean() > 1 else x


def test_only_a_batch_norm_that_alone_reads_its_convolution_is_folded():
    shared = nn.BatchNorm2d(8)
    twice = nn.Conv2d(8, 8, 1), shared, nn.Conv2d(8, 8, 1), shared
    model = network(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), Shortcut(), *twice)
    exact, _ = built(model)
    with torch.no_grad(), torch.profiler.profile() as profile:
        exact.forwards[CPU](torch.zeros(1, 3, 32, 32))
    assert (exact.name, sum(event.name == "aten::batch_norm" for event in profile.events())) == ("tuned", 3)
    assert error(exact.forwards[CPU], model, 32) < 1e-5


def test_parallel_branches_are_merged_in_a_copy():
    model = micro.randomise(nn.Sequential(nn.Conv2d(3, 8, 1), MobileOneBlock(8, 8), nn.Flatten())).eval()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    exact, _ = built(model)
    with torch.no_grad(), torch.profiler.profile() as profile:
        exact.forwards[CPU](torch.zeros(1, 3, 32, 32))
    assert (exact.name, any(event.name == "aten::batch_norm" for event in profile.events())) == ("tuned", False)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@needs_onnx_runtime
@pytest.mark.parametrize(("photos", "cores", "name"), [(300, 2, "traced"), (299, 2, "tuned"), (300, 3, "tuned")])
def test_a_model_is_traced_if_the_photos_repay_it(photos, cores, name):
    model = micro.randomised("test_resnet")
    exact, cheaper = built(model, 64, photos=photos, cores=cores)
    assert (exact.name, cheaper) == (name, None)
    assert error(exact.forwards[CPU], model, 64) < 1e-5


def test_a_model_whose_path_depends_on_the_photo_is_not_traced():
    model, bright = network(Moody(), nn.Conv2d(3, 8, 3)), torch.full((1, 3, 32, 32), 2.0)
    exact, _ = built(model, photos=1000)
    with torch.no_grad():
        torch.testing.assert_close(exact.forwards[CPU](bright), model(bright))


@pytest.mark.parametrize(("width", "precision"), [(8, None), (64, "bf16")])
def test_half_precision_is_left_out_of_a_network_that_waits_for_memory(width, precision):
    layers = nn.Conv2d(3, width, 1), nn.Conv2d(width, width, 3), nn.Conv2d(width, 8, 1)
    _, cheaper = built(network(*layers), half=torch.bfloat16)
    assert (cheaper and cheaper.precision) == precision


@needs_onnx_runtime
def test_linear_layers_run_in_int8_where_the_cpu_has_no_half_precision():
    model = micro.randomised("test_vit", embed_dim=256, depth=2)
    exact, cheaper = built(model, 160, photos=1000)
    with torch.no_grad():
        quick = cheaper.build()
    assert (exact.precision, quick.name, quick.precision) == ("fp32", "traced", "int8")
    assert 1e-4 < error(quick.forwards[CPU], model, 160) < 0.1
    assert built(model, 160, torch.bfloat16, photos=1000)[1].precision == "bf16"
    assert built(model, 160, photos=1000, may_round=False)[1] is None

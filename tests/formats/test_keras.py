"""Keras files, against Keras itself."""

import json
import re
import zipfile

import h5py
import numpy as np
import pytest
import timm
import torch
import transformers
from torch.nn import functional

import pipeline
from pipeline.formats.keras import darknet
from tests.support import cards, outside, slow
from tests.support.keras_files import LAYOUTS, body, head, keras, layers, randomised, saved

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

PIXELS = torch.rand(1, 3, 64, 96, generator=torch.Generator().manual_seed(3))


def answer(model, pixels=PIXELS):
    with torch.no_grad():
        return model(pixels.permute(0, 2, 3, 1), training=False).movedim(-1, 1)


def error(model, wanted):
    with torch.no_grad():
        return ((model.eval().forward_features(PIXELS) - wanted).abs().max() / wanted.abs().max()).item()


@pytest.fixture(scope="module")
def yolo():
    """A detector on a whole Darknet-53, and that body's features."""
    maps = body(image := keras.Input((None, None, 3)))
    return randomised(keras.Model(image, head(maps))), answer(keras.Model(image, maps[-1]))


@pytest.mark.parametrize("layout", slow.but(LAYOUTS, ".keras", "Keras 2 model"))
def test_the_body_of_a_detector_reloads_from_its_release_with_keras_features(layout, yolo, hub, tmp_path, empty_cache):
    model, wanted = yolo
    (tmp_path / "small.yaml").write_text("configure.input_size: 64")
    path = saved(model, tmp_path, layout)
    result = pipeline.run(path, config="small.yaml" if layout != ".keras" else None)
    assert error(timm.create_model(f"local-dir:{result.folder}", pretrained=True), wanted) < 1e-5
    assert any("the 31 tensors of 13 other layers" in note for note in result.notes)
    assert any("holds only weights" in note for note in result.notes) == ("weights" in layout)
    assert any("tensors of no layer" in note for note in result.notes) == (layout == "Keras 2 model")
    cfg = json.loads((result.folder / "config.json").read_text())["pretrained_cfg"]
    assert (cfg["mean"], cfg["std"], cfg.get("tag"), cfg.get("license")) == ([0] * 3, [1] * 3, None, None)
    assert pipeline.inspect(path).keras.layout == layout
    if layout == ".keras":
        assert error(transformers.AutoModel.from_pretrained(result.folder).timm_model, wanted) < 1e-5
        card = (result.folder / "README.md").read_text()
        assert "the Keras file keras3.keras" in card
        assert "run keras3.keras" in card
        (tmp_path / result.folder.name).symlink_to(result.folder)
        pixels = cards.run_snippets(card)[1]["inputs"].pixel_values
        assert 0 <= pixels.min() < pixels.max() <= 1


@pytest.fixture
def narrow(monkeypatch):
    """Darknet with a sixteenth of its width and two stages, for what does not need timm."""
    real = list(darknet.units())[:9]
    small = [u._replace(kernel=(*u.kernel[:2], *(n if n == 3 else n // 16 for n in u.kernel[2:]))) for u in real]
    monkeypatch.setattr(darknet, "units", lambda: small)

    def build(before=lambda x: x, nested=False, **settings):
        image = keras.Input((64, 96, 3))
        if nested:
            inner = keras.Model(start := keras.Input((64, 96, 3)), body(start, (1, 2), 2, **settings)[-1])
            return randomised(keras.Model(image, layers.Conv2D(5, 1)(inner(before(image)))))
        return randomised(keras.Model(image, body(before(image), (1, 2), 2, **settings)[-1]))

    return build


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_nested_body_is_found(layout, narrow, tmp_path):
    model = narrow(nested=True, slope=0.25, epsilon=0.5)
    state = pipeline.read_keras(saved(model, tmp_path, layout))
    *_, variance = (weight.numpy() for weight in model.layers[1].weights if weight.name == "moving_variance")
    slope, epsilon = (0.1, 1e-3) if "weights" in layout else (0.25, 0.5)
    assert state["stages.1.blocks.1.conv2.bn.act.weight"] == torch.tensor(slope)
    np.testing.assert_allclose(state["stages.1.blocks.1.conv2.bn.running_var"] + 1e-5, variance + epsilon, rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "layout", "message"),
    [
        ({"padded": False}, ".keras", r"conv2d_\d+ has the padding same"),
        ({"padded": False}, "Keras 2 weights", "no layer that pads"),
        ({"slope": None}, "Keras 2 model", "is not followed by a LeakyReLU"),
        ({"slope": None}, ".weights.h5", r"re_lu\w* stands where"),
        ({"residual": False}, "Keras 3 model", "is not added to"),
        ({"before": layers.Rescaling(2.0, -1), "nested": True}, ".keras", "rescaling changes the input"),
        ({"before": layers.Rescaling(1 / 255)}, ".keras", None),
    ],
)
def test_another_network_with_the_same_tensors_is_told_apart(settings, layout, message, narrow, tmp_path):
    report = pipeline.inspect(saved(narrow(**settings), tmp_path, layout)).keras
    assert re.search(message, report.misfit) if message else report.architecture == "darknet53"


def test_a_graph_with_a_cycle_is_refused(narrow, tmp_path):
    path = saved(narrow(before=layers.Rescaling(1 / 255, name="loop")), tmp_path, "Keras 2 model")
    with h5py.File(path, "a") as file:
        model = json.loads(file.attrs["model_config"])
        model["config"]["layers"][1]["inbound_nodes"] = [[["loop", 0, 0, {}]]]
        file.attrs["model_config"] = json.dumps(model)
    with pytest.raises(pipeline.InputError, match="loop"):
        pipeline.inspect(path)


def test_collect_writes_a_state_dict_that_timm_loads(yolo, tmp_path):
    done = pipeline.collect(saved(yolo[0], tmp_path, ".weights.h5"), tmp_path / "out")
    model = eval(re.search(r"timm\.create_model\(.*\)", done.notes[0])[0])
    model.load_state_dict(torch.load(tmp_path / "out" / "keras3.pth", weights_only=True))
    assert error(model, yolo[1]) < 1e-5


@pytest.mark.parametrize("layout", ["Keras 3 model", ".keras"])
def test_the_general_mapping_gives_keras_result_in_pytorch(layout, tmp_path, cli):
    stack = [
        layers.Conv2D(4, (3, 2), name="conv"),
        layers.BatchNormalization(scale=False, name="norm"),
        layers.DepthwiseConv2D(3, depth_multiplier=2, name="each"),
        layers.SeparableConv2D(5, 3, depth_multiplier=3, name="both"),
        layers.Conv2DTranspose(6, 2, name="up"),
        layers.Dense(7, name="dense"),
    ]
    model = randomised(keras.Sequential([keras.Input((64, 96, 3)), *stack, layers.LayerNormalization(name="other")]))
    path = saved(model, tmp_path, layout)
    done = pipeline.collect(path, tmp_path / "out")
    state = torch.load(tmp_path / "out" / "keras3.pth", weights_only=True)

    def of(name, *roles):
        return [state[f"{name}.{role}"] for role in roles or ("weight", "bias")]

    x = functional.conv2d(PIXELS, *of("conv"))
    x = functional.batch_norm(x, *of("norm", "running_mean", "running_var", "weight", "bias"), eps=1e-3)
    x = functional.conv2d(functional.conv2d(x, *of("each"), groups=4), *of("both.depthwise", "weight"), groups=8)
    x = functional.conv_transpose2d(functional.conv2d(x, *of("both.pointwise")), *of("up"))
    x = functional.linear(x.movedim(1, -1), *of("dense")).movedim(-1, 1)
    torch.testing.assert_close(x, answer(keras.Sequential(stack)), atol=2e-5, rtol=1e-5)
    assert "Not used: the 2 tensors of 1 other layers (other)." in done.notes

    run = cli(path)
    assert run.status == 2
    assert "conv has a kernel of (3, 2, 3, 4)" in run.stderr


@outside.needs_photos
@pytest.mark.parametrize("name", ["Meso4_DF.h5", "fer2013_mini_XCEPTION.hdf5"])
def test_a_real_file_is_what_its_source_says(name, command):
    facts = (outside.PHOTOS.parent / "SOURCES.md").read_text().partition(f"## {name}\n")[2]
    version, count, values = re.search(
        r"Keras ([\d.]+), .*?; (\d+) layers, \d+ with weights, (\d+) values", facts
    ).groups()
    found = command("inspect", path := outside.PHOTOS.parent / "keras" / name).json
    weighted = [layer for layer in found["layers"] if layer["weights"]]
    assert (found["keras_version"], len(found["layers"]), found["values"]) == (version, int(count), int(values))
    assert [layer["name"] for layer in weighted] == eval(re.search(r"order: (.*)", facts)[1])
    for layer, (_, shapes) in zip(weighted, eval(re.search(r"First two: (.*)", facts)[1]), strict=False):
        assert list(map(tuple, layer["weights"].values())) == list(shapes.values())
    state = pipeline.read_keras(path)
    assert sum(t.numel() for t in state.values() if t.is_floating_point()) == int(values)


def _one_layer(path, make):
    with h5py.File(path, "w") as file:
        file.attrs["layer_names"] = ["dense"]
        file.create_group("dense").attrs["weight_names"] = ["kernel"]
        make(file["dense"])


def _linked(group):
    _one_layer("other.h5", lambda other: other.create_dataset("kernel", data=np.ones((2, 2))))
    group["kernel"] = h5py.ExternalLink("other.h5", "/dense/kernel")


def _bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=5) as archive:
        archive.writestr("model.weights.h5", bytes(201_000_000))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "signature not found"),
        (lambda path: h5py.File(path, "w").close(), "no layer with weights"),
        (lambda path: path.write_bytes(b"PK cut short"), "not a zip"),
        (lambda path: _one_layer(path, lambda g: g.create_dataset("kernel", (10**6, 10**6), "f")), "100 times"),
        (lambda path: _one_layer(path, lambda g: g.create_dataset("kernel", (2,), "f", external="x")), "another file"),
        (lambda path: _one_layer(path, _linked), "dense/kernel"),
        (_bomb, "unpacks to over 100 times"),
    ],
)
def test_a_damaged_or_hostile_file_is_refused(write, message, tmp_path, command):
    write(tmp_path / "model.h5")
    run = command("inspect", "model.h5")
    assert run.status == 2
    assert message in run.stderr

"""The card's JavaScript in the real Transformers.js, against Transformers' and timm's own preprocessing.

Each network only flattens its input, so its outputs show every pixel. One file has all the tests that install the
library, so that a run on several cores installs it once.
"""

import io
import json
import os
import signal
import subprocess
import threading

import numpy as np
import onnx
import psutil
import pytest
import transformers
from PIL import ExifTags, Image, ImageOps
from scipy.special import expit, softmax
from timm.data import create_transform

from pipeline.core.errors import InputError, MachineError
from pipeline.models import preprocessing
from pipeline.targets.base import ExportError
from pipeline.targets.shared.web import installation, scoring
from pipeline.targets.shared.web import snippet as snippets
from tests.support import browser, web

pytestmark = web.needs_node

SIDE = 8
ARITHMETIC = {"do_normalize": True, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.25, 0.3], "resample": 3}
LEVEL = 1 / 255 / 0.2  # one level of 255 after that normalisation
SQUARE = {"height": SIDE, "width": SIDE}
BIT = ARITHMETIC | {
    "image_processor_type": "BitImageProcessor",
    "size": {"shortest_edge": 11},
    "do_center_crop": True,
    "crop_size": SQUARE,
}


def of_timm(**changes):
    cfg = {"input_size": [3, SIDE, SIDE], "crop_pct": 0.7, "crop_mode": "center", "interpolation": "bicubic"}
    cfg |= {"mean": ARITHMETIC["image_mean"], "std": ARITHMETIC["image_std"]}
    return {"image_processor_type": "TimmWrapperImageProcessor", "pretrained_cfg": cfg | changes}


def photo(width, height, mode="RGB", format="PNG", **options):
    """Return encoded noise, on which any other filter or crop shows."""
    noise = np.random.default_rng([width, height]).integers(0, 256, (height, width, 4), np.uint8)
    image = Image.fromarray(noise if "A" in mode else noise[..., :3]).convert(mode)
    image.save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


PHOTOS = [photo(*size) for size in ((50, 37), (29, 61), (5, 7), (11, 11), (300, 173), (13, 11), (11, 14))]


def pixels_of(processor, photos):
    """Return the flat input of each photo, from the library that the processor's settings belong to."""
    images = [ImageOps.exif_transpose(Image.open(io.BytesIO(encoded))).convert("RGB") for encoded in photos]
    if cfg := processor.get("pretrained_cfg"):
        mode = "L" if cfg["input_size"][0] == 1 else "RGB"
        return np.stack([create_transform(**cfg)(image.convert(mode)).numpy().ravel() for image in images])
    real = getattr(transformers, processor["image_processor_type"] + "Pil").from_dict(processor)
    return np.stack([real(image)["pixel_values"][0].ravel() for image in images])


def release(folder, processor=BIT, model_type="resnet", *, dtype="fp32", output="logits", kept=None, **saving):
    """Write a release whose outputs are the first `kept` of its input's values. All its classes have one name."""
    steps = preprocessing.read(processor.get("pretrained_cfg", processor))
    size = steps.channels * steps.crop[0] * steps.crop[1]
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 20]>
        flatten (float[batch, {steps.channels}, {steps.crop[0]}, {steps.crop[1]}] pixel_values)
            => (float[batch, n] {output})
        {{ flat = Flatten(pixel_values) {output} = MatMul(flat, weights) }}
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(size, kept, dtype="f"), "weights"))
    (folder / "onnx").mkdir(parents=True)
    onnx.save(model, folder / snippets.FILES[dtype], **saving)
    labels = dict.fromkeys(range(kept or size), '"crane"`${1}</script>')
    (folder / "config.json").write_text(json.dumps({"model_type": model_type, "id2label": labels}))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def score(folder, snippet, photos=PHOTOS):
    return scoring.score(folder, snippet, ((f"{n}.png", encoded) for n, encoded in enumerate(photos)))


def assert_same_pixels(actual, expected):
    """Pillow computes in fixed point, so a few values round to the next level."""
    np.testing.assert_allclose(actual, expected, atol=1.01 * LEVEL, rtol=0)
    assert (abs(actual - expected) > 1e-5).mean() < 0.05


SQUASH = ARITHMETIC | {"size": {"height": SIDE, "width": 6}}
CONVNEXT = ARITHMETIC | {"image_processor_type": "ConvNextImageProcessor", "crop_pct": 0.7}
MOBILEVIT = BIT | {"image_processor_type": "MobileViTImageProcessor", "do_flip_channel_order": True}
# name: (the processor's settings, whether `pipeline()` can take them)
PROCESSORS = {
    "bit": (BIT, True),
    "vit": (SQUASH | {"image_processor_type": "ViTImageProcessor", "resample": 2}, True),
    "deit": (BIT | {"image_processor_type": "DeiTImageProcessor", "size": {"height": 12, "width": 9}}, True),
    "convnext": (CONVNEXT | {"size": {"shortest_edge": SIDE}, "resample": 1}, True),
    "vit with a bare size": (ARITHMETIC | {"image_processor_type": "ViTImageProcessor", "size": SIDE}, False),
    "mobilevit": (MOBILEVIT | {"do_normalize": False, "image_mean": None, "image_std": None}, False),
    "timm": (of_timm(), False),
    "timm squash": (of_timm(crop_mode="squash", input_size=[3, SIDE, 6], interpolation="hamming"), False),
    "timm nearest": (of_timm(interpolation="nearest"), False),
    "timm box": (of_timm(interpolation="box"), False),
    "timm gray": (of_timm(input_size=[1, SIDE, SIDE], mean=[0.5], std=[0.2], interpolation="bilinear"), False),
}


@pytest.mark.parametrize("name", PROCESSORS)
def test_the_network_gets_the_pixels_that_python_gives_it(name, tmp_path):
    processor, uses_pipeline = PROCESSORS[name]
    snippet = web.snippet_of(release(tmp_path, processor, output="pooler_output"), "embedding", output="pooler_output")
    assert ("pipeline(" in snippet.code("a/b")) == uses_pipeline
    assert_same_pixels(score(tmp_path, snippet).vectors, pixels_of(processor, PHOTOS))


@pytest.mark.parametrize(
    ("model_type", "activation", "dtype", "kept", "uses_pipeline"),
    [
        ("resnet", "softmax", "q8", 40, True),
        ("regnet", "softmax", "fp16", 3, False),
        ("resnet", "sigmoid", "fp32", 40, False),
        ("resnet", "sigmoid", "q8", 1, False),
        ("resnet", "embedding", "fp32", 40, True),  # a head whose outputs have no names
    ],
)
def test_each_output_is_in_its_place_although_names_repeat(
    model_type, activation, dtype, kept, uses_pipeline, tmp_path
):
    awkward = tmp_path / 'it\'s a "ünï" `${x}` #1%20'
    snippet = web.snippet_of(release(awkward, BIT, model_type, dtype=dtype, kept=kept), activation, dtype)
    photos = [photo(11, side) for side in (11, 12, 20)]  # which need no resizing, so their pixels are exact
    scores, logits = score(awkward, snippet, photos), pixels_of(BIT, photos)[:, :kept]
    expected = {"softmax": softmax(logits, 1), "sigmoid": expit(logits), "embedding": logits}[activation]
    np.testing.assert_allclose(scores.vectors, expected, rtol=1e-5, atol=1e-6 if activation == "embedding" else 0)
    assert (snippet.uses_pipeline, scores.vectors.dtype) == (uses_pipeline, np.float32)
    assert 0 < scores.latency_ms < scores.photo_ms


def oriented(orientation, format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return photo(30, 21, "L", format, exif=exif)


def test_turned_gray_and_transparent_photos_are_read_as_pillow_reads_them(tmp_path):
    photos = [oriented(orientation, "JPEG") for orientation in range(1, 9)] + [oriented(6, "PNG")]
    photos += [photo(30, 21, mode) for mode in ("1", "L", "P", "RGBA")] + [photo(30, 21, "P", transparency=0)]
    unreadable = [photo(30, 21, "LA"), photo(30, 21, "RGB", "BMP")]
    scores = score(tmp_path, web.snippet_of(release(tmp_path), "embedding"), photos + unreadable)
    assert_same_pixels(scores.vectors, pixels_of(BIT, photos + unreadable))
    assert scores.converted == len(unreadable)


def test_the_tables_are_those_of_the_installed_library():
    script = f"""
        import * as library from "{installation.PACKAGE}";
        const types = (auto) => auto.MODEL_CLASS_MAPPINGS.flatMap((mapping) => [...mapping.keys()]);
        const {{ AutoModel, AutoModelForImageClassification, env }} = library;
        const both = types(AutoModelForImageClassification).filter((type) => types(AutoModel).includes(type));
        console.log(JSON.stringify([env.version, both]));
    """
    node, folder = installation.installed()
    command = [node.program, "--input-type=module", "--eval", script]
    version, types = json.loads(subprocess.check_output(command, cwd=folder, env=installation.environment()))
    assert (version, set(types)) == (installation.version(), snippets.MODEL_TYPES)
    tested = {settings["image_processor_type"] for settings, uses_pipeline in PROCESSORS.values() if uses_pipeline}
    assert tested == snippets.PROCESSORS


@pytest.mark.parametrize(
    "processor", [of_timm(crop_mode="border"), of_timm(crop_pct=1.2), of_timm(input_size=[4, SIDE, SIDE])]
)
def test_steps_that_the_snippet_cannot_take_are_refused(processor):
    with pytest.raises(InputError, match="--export onnx"):
        snippets.Snippet.of({}, processor, preprocessing.from_timm(processor["pretrained_cfg"]), "q8", "softmax")


def test_a_missing_file_is_not_looked_for_on_the_hub(tmp_path, hub):
    with pytest.raises(ExportError, match=r"Transformers\.js says .*model_quantized\.onnx"):
        score(tmp_path, web.snippet_of(release(tmp_path), "softmax", "q8"))
    assert hub.requests == []


def test_labels_that_do_not_fit_the_outputs_and_a_damaged_photo_are_named(tmp_path):
    snippet = web.snippet_of(release(tmp_path, kept=3), "softmax")
    with pytest.raises(InputError, match=r"Cannot read the photo 1\.png"):
        score(tmp_path, snippet, [PHOTOS[0], PHOTOS[0][:200]])
    (tmp_path / "config.json").write_text('{"model_type": "resnet", "id2label": {"0": "a", "1": "b"}}')
    with pytest.raises(ExportError, match=r"photo 0\.png.* 3 outputs, and its config names 2"):
        score(tmp_path, snippet)


def children():
    return [child for child in psutil.Process().children() if any("child.mjs" in word for word in child.cmdline())]


@pytest.mark.parametrize(
    ("mishap", "error", "message"),
    [
        ("SIGKILL", MachineError, "Node.js was killed"),
        ("SIGTERM", ExportError, "crashed with signal 15"),
        ("SIGSTOP", MachineError, "no answer within 0.2 seconds"),
        ("Ctrl-C", KeyboardInterrupt, None),
    ],
)
def test_a_child_that_dies_or_hangs_or_is_interrupted_is_gone(mishap, error, message, tmp_path, monkeypatch):
    def photos():
        yield PHOTOS[0]
        (child,) = children()
        seen.append(child)
        assert child.environ()["ORT_DISABLE_TELEMETRY"] == "1"
        child.send_signal(getattr(signal, mishap, signal.SIGSTOP))
        if mishap == "SIGSTOP":
            monkeypatch.setattr(scoring, "SECONDS_TO_ANSWER", 0.2)
        if mishap == "Ctrl-C":
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        yield from PHOTOS

    seen = []
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    with pytest.raises(error, match=message):
        score(tmp_path, web.snippet_of(release(tmp_path), "softmax"), photos())
    assert not seen[0].is_running()


@pytest.mark.slow
@browser.needs_chromium
@pytest.mark.parametrize(
    ("name", "activation", "saving"),
    [
        ("bit", "softmax", {"save_as_external_data": True, "location": "model.onnx.data"}),
        ("timm gray", "sigmoid", {"save_as_external_data": True, "location": "model.onnx_data"}),
    ],
)
def test_a_browser_answers_as_node_does_also_with_weights_in_a_second_file(name, activation, saving, tmp_path, hub):
    snippet = web.snippet_of(release(tmp_path, PROCESSORS[name][0], **saving), activation)
    hub.add("team/flat", web.files_of(tmp_path))
    photos = [*PHOTOS, oriented(6, "JPEG"), photo(30, 21, "RGB", "BMP")]
    in_browser = browser.run(hub, "team/flat", snippet, photos)
    np.testing.assert_allclose(in_browser.vectors, score(tmp_path, snippet, photos).vectors, rtol=1e-5)
    assert hub.sent[f"onnx/{saving['location']}"] > 0

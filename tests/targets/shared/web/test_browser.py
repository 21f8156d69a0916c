"""Real models in headless Chromium and under Node.js, by the card's JavaScript, against Transformers in Python."""

import io
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel, AutoModelForImageClassification

import pipeline
from pipeline.targets.shared.web import scoring
from tests.support import browser, outside, photos, web

pytestmark = [pytest.mark.slow, outside.needs_3_14, web.needs_node, browser.needs_chromium]

REPO = "team/in-the-browser"
RESNET, MOBILENET, DINO = "timm/resnet18.a1_in1k", "timm/mobilenetv3_small_100.lamb_in1k", "facebook/dinov2-small"


@pytest.fixture
def release(request, hub, token, tmp_path):
    """The model's release as a `folder` and as `REPO` on the loopback Hub, the `card`'s snippet, and that for fp32."""
    outside.mirror(hub, request.param)
    dataset = photos.write(tmp_path / "photos", {f"any/{n}.jpg": photo for n, photo in enumerate(some_photos())})
    # So few photos cannot settle a budget, and this is about the runtimes.
    options = {"export": "web", "dataset": dataset, "max_drop": 3, "skip": ["evaluate"], "repo": REPO}
    folder = pipeline.run(request.param, public=True, **options).folder
    activation, output = ("embedding", "pooler_output") if request.param == DINO else ("softmax", "logits")
    card, snippet = (web.snippet_of(folder, activation, dtype, output) for dtype in ("q8", "fp32"))
    assert card.code(REPO).strip() in hub.repos[REPO].files["README.md"].decode()
    return SimpleNamespace(folder=folder, card=card, snippet=snippet)


def in_python(folder, encoded, auto, output):
    model, processor = auto.from_pretrained(folder), AutoImageProcessor.from_pretrained(folder, backend="pil")
    inputs = (processor(Image.open(io.BytesIO(photo)).convert("RGB"), return_tensors="pt") for photo in encoded)
    with torch.no_grad():
        return torch.cat([model(**pixels)[output] for pixels in inputs])


def some_photos():
    """Return every fifth of the shared photos, or synthetic ones where those are absent."""
    shared = sorted(outside.PHOTOS.glob("*/*"))[::5]
    return [path.read_bytes() for path in shared] or [photos.encoded(seed) for seed in range(20)]


@pytest.mark.parametrize("release", [RESNET, MOBILENET], indirect=True)
def test_the_snippet_gives_pythons_answers_in_a_browser_and_under_node(release, hub):
    encoded = some_photos()
    expected = in_python(release.folder, encoded, AutoModelForImageClassification, "logits").softmax(1).numpy()
    in_browser = browser.run(hub, REPO, release.snippet, encoded)
    in_node = scoring.score(release.folder, release.snippet, (("photo", photo) for photo in encoded))

    names = json.loads((release.folder / "config.json").read_bytes())["id2label"]
    assert (len(in_browser.printed), in_browser.warnings) == (5, [])
    assert in_browser.printed[0]["label"] == names[str(expected[0].argmax())]
    for vectors in (in_browser.vectors, in_node.vectors):
        assert vectors.argmax(1).tolist() == expected.argmax(1).tolist()
        # The median, since both apply a photo's colour profile and Pillow does not.
        assert np.median(abs(vectors - expected).max(1)) < 1e-3

    small = browser.run(hub, REPO, release.card, encoded).vectors
    scored = scoring.score(release.folder, release.card, (("photo", photo) for photo in encoded)).vectors
    assert np.median(abs(small - scored).max(1)) < 1e-2
    assert np.mean(small.argmax(1) == expected.argmax(1)) >= 0.9


@pytest.mark.parametrize("release", [DINO], indirect=True)
def test_the_snippet_gives_pythons_embedding_in_a_browser(release, hub):
    encoded = [photos.encoded(seed) for seed in range(2)]
    expected = in_python(release.folder, encoded, AutoModel, "pooler_output")
    in_browser = browser.run(hub, REPO, release.snippet, encoded)
    assert (len(in_browser.printed), in_browser.warnings) == (384, [])
    assert torch.cosine_similarity(torch.from_numpy(in_browser.vectors), expected).min() > 0.999
    small = browser.run(hub, REPO, release.card, encoded).vectors
    assert torch.cosine_similarity(torch.from_numpy(small), expected).min() > 0.9

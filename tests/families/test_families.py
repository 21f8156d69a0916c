"""One test for all families: to Transformers, in both of its versions, and back to timm."""

import json
import sys
from pathlib import Path

import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

import pipeline
from pipeline import families
from pipeline.checks import tracing
from pipeline.families.structure import NotRepresentableError
from pipeline.models import pretrained
from tests.support import outside, variants
from tests.support.variants import NATIVE


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """By variant: the timm model, an input, its answer, and the release."""
    root, made = tmp_path_factory.mktemp("families"), {}

    def release(name):
        if name not in made:
            model = variants.saved(root / name, *NATIVE[name][1:])
            result = pipeline.run(root / name, out=root / "releases", skip=["evaluate"], dry_run=True)
            size = json.loads((root / name / "config.json").read_text())["pretrained_cfg"]["input_size"]
            pixels = torch.randn(2, *size, generator=torch.Generator().manual_seed(1))
            with torch.no_grad():
                made[name] = model, pixels, model(pixels), result
        return made[name]

    return release


def test_every_family_has_a_variant():
    assert {family for family, _, _ in NATIVE.values()} == families.known().keys()


@pytest.mark.parametrize("name", NATIVE)
def test_a_release_gives_timms_answers_and_every_probe_point_exists(name, released):
    model, pixels, wanted, result = released(name)
    assert (result.format, [check.ok for check in result.verify.checks]) == ("transformers", [True] * 5)

    auto = transformers.AutoModelForImageClassification if model.num_classes else transformers.AutoModel
    loaded = auto.from_pretrained(result.folder)
    assert loaded.config.model_type == NATIVE[name][0]
    with torch.no_grad():
        output = loaded(pixels)
        places = families.of(model).probes(loaded.config.to_dict())
        reached = [tracing.run(one, places, pixels).keys() for one in (model, loaded)]
    got = output.logits if model.num_classes else output.pooler_output.flatten(1)
    torch.testing.assert_close(got, wanted, rtol=0, atol=1e-5 * wanted.abs().max().item())
    assert len(places) >= 4
    assert reached[0] == reached[1] == {tracing.OUTPUT, *(place.name for place in places)}


@pytest.mark.parametrize("name", NATIVE)
def test_the_same_rules_lead_back_to_timm(name, released, tmp_path):
    _, pixels, wanted, result = released(name)
    back = pipeline.run(result.folder, out=tmp_path, format="timm", skip=["evaluate"], dry_run=True)
    assert (back.format, [check.ok for check in back.verify.checks]) == ("timm", [True] * 5)
    with torch.no_grad():
        got = timm.create_model(f"local-dir:{back.folder}", pretrained=True).eval()(pixels)
    torch.testing.assert_close(got, wanted, rtol=0, atol=1e-5 * wanted.abs().max().item())


OLDER = """
import json, sys, torch
sys.modules["timm"] = None  # as if it were not installed
import transformers
from PIL import Image
found = {}
for name, (folder, head, pixels, wanted) in torch.load(sys.argv[1]).items():
    auto = transformers.AutoModelForImageClassification if head else transformers.AutoModel
    model, report = auto.from_pretrained(folder, output_loading_info=True)
    processed = transformers.AutoImageProcessor.from_pretrained(folder)(Image.new("L", (90, 70)), return_tensors="pt")
    with torch.no_grad():
        got = model(pixels).logits if head else model(pixels).pooler_output.flatten(1)
    close = (got - wanted).abs().max() <= 1e-5 * wanted.abs().max()
    found[name] = [bool(close), processed.pixel_values.shape[1:] == pixels.shape[1:], sum(report.values(), [])]
print(json.dumps([transformers.__version__[:4], found]))
"""


def test_transformers_4_without_timm_gives_the_same_answers(released, tmp_path):
    if not (older := Path(sys.prefix) / "transformers4").is_dir():
        pytest.skip("`make test` installs Transformers 4")
    cases = {name: released(name) for name in NATIVE}
    torch.save({n: (str(r.folder), m.num_classes, x, y) for n, (m, x, y, r) in cases.items()}, tmp_path / "cases.pt")
    printed = outside.python("-c", OLDER, tmp_path / "cases.pt", PYTHONPATH=str(older)).stdout
    assert json.loads(printed.splitlines()[-1]) == ["4.57", {name: [True, True, []] for name in NATIVE}]

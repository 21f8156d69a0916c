"""One test for all families: to Transformers, in both of its versions, and back to timm."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

import pipeline
from pipeline.checks import tracing
from pipeline.models import families, timm_model
from pipeline.models.families.structure import NotRepresentableError
from pipeline.models.records import Blueprint
from tests.support import cards, outside, slow, variants
from tests.support.variants import NATIVE


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """By variant: the timm model, an input, its answer, and the release."""
    root, made = tmp_path_factory.mktemp("families"), {}

    def release(name):
        if name not in made:
            model = variants.saved(root / name, *NATIVE[name][1:])
            options = {"format": "transformers"} if name == "clip" else {}  # A folder's head is no known projection.
            result = pipeline.run(root / name, out=root / "releases", skip=["evaluate"], dry_run=True, **options)
            size = json.loads((root / name / "config.json").read_text())["pretrained_cfg"]["input_size"]
            pixels = torch.randn(2, *size, generator=torch.Generator().manual_seed(1))
            with torch.no_grad():
                made[name] = model, pixels, model(pixels), result
        return made[name]

    return release


def consumer_of(name, model):
    """Return the class of Transformers that loads a variant, and the output that must be timm's."""
    if name == "clip":
        return "CLIPVisionModelWithProjection", "image_embeds"
    return ("AutoModelForImageClassification", "logits") if model.num_classes else ("AutoModel", "pooler_output")


def test_every_family_has_a_variant():
    assert {family for family, _, _ in NATIVE.values()} == families.known().keys()


@pytest.mark.parametrize("name", NATIVE)
def test_a_release_gives_timms_answers_and_every_probe_point_exists(name, released):
    model, pixels, wanted, result = released(name)
    assert (result.format, [check.ok for check in result.verify.checks]) == ("transformers", [True] * 5)

    loader, output_name = consumer_of(name, model)
    loaded = getattr(transformers, loader).from_pretrained(result.folder)
    assert loaded.config.model_type == NATIVE[name][0]
    with torch.no_grad():
        output = loaded(pixels)
        places = families.of(model).probes(loaded.config.to_dict())
        reached = [tracing.features(one, places, pixels).keys() for one in (model, loaded)]
    got = output[output_name].flatten(1)
    torch.testing.assert_close(got, wanted, rtol=0, atol=1e-5 * wanted.abs().max().item())
    assert len(places) >= 4
    assert reached[0] == reached[1] == {tracing.OUTPUT, *(place.name for place in places)}


@pytest.mark.parametrize("name", NATIVE)
def test_the_cards_pooled_embedding_is_what_timms_head_reads(name, released, tmp_path, monkeypatch):
    model, _, _, result = released(name)
    monkeypatch.chdir(tmp_path)
    card = (result.folder / "README.md").read_text().replace(f'"{result.folder.name}"', json.dumps(str(result.folder)))
    snippets = [snippet for snippet in cards.code(card, "python") if "Identity" in snippet]
    assert len(snippets) == (result.task == "single-label")
    for scope in cards.run_snippets("".join(f"```python\n{snippet}```\n" for snippet in snippets)):
        with torch.no_grad():
            wanted = model.forward_head(model.forward_features(scope["inputs"].pixel_values), pre_logits=True)
        got = scope["embedding"]
        if NATIVE[name][0].startswith("dinov2"):  # Transformers' head reads the class token and the patches' mean.
            got = got.chunk(2, dim=1)[model.global_pool == "avg"]
        torch.testing.assert_close(got, wanted, rtol=0, atol=1e-4 * wanted.abs().max().item())


@pytest.mark.parametrize("name", slow.but(NATIVE, "swinv2", "convnext", "resnet basic", "clip backbone"))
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
for name, (folder, (loader, output), pixels, wanted) in torch.load(sys.argv[1]).items():
    model, report = getattr(transformers, loader).from_pretrained(folder, output_loading_info=True)
    processed = transformers.AutoImageProcessor.from_pretrained(folder)(Image.new("L", (90, 70)), return_tensors="pt")
    with torch.no_grad():
        got = model(pixels)[output].flatten(1)
    close = (got - wanted).abs().max() <= 1e-5 * wanted.abs().max()
    found[name] = [bool(close), processed.pixel_values.shape[1:] == pixels.shape[1:], sum(report.values(), [])]
print(json.dumps([transformers.__version__[:4], found]))
"""


def test_transformers_4_without_timm_gives_the_same_answers(released, tmp_path):
    if not (older := Path(sys.prefix) / "transformers4").is_dir():
        pytest.skip("`make test` installs Transformers 4")
    cases = {name: released(name) for name in NATIVE}
    torch.save(
        {n: (str(r.folder), consumer_of(n, m), x, y) for n, (m, x, y, r) in cases.items()}, tmp_path / "cases.pt"
    )
    printed = outside.python("-c", OLDER, tmp_path / "cases.pt", PYTHONPATH=str(older)).stdout
    assert json.loads(printed.splitlines()[-1]) == ["4.57", {name: [True, True, []] for name in NATIVE}]


@pytest.mark.parametrize(
    ("architecture", "arguments", "obstacle"),
    [
        ("vit_tiny_r_s16_p8_224", {}, "HybridEmbed"),
        ("vit_tiny_patch16_224", {"pre_norm": True, "init_values": 0.1}, "norm before its first block"),
        ("vit_tiny_patch16_224", {"global_pool": "avg"}, "pools by the average"),
        ("vit_tiny_patch16_224", {"qk_norm": True}, "no place for its blocks.11.attn.q_norm"),
        ("vit_tiny_patch16_224", {"reg_tokens": 2}, "register tokens"),
        ("vit_tiny_patch16_224", {"proj_bias": False}, "has no bias"),
        ("vit_tiny_patch16_224", {"act_layer": "relu"}, "ReLU"),
        ("vit_base_patch32_clip_224", {"dynamic_img_size": True, "img_size": 256}, "resamples its position"),
        ("deit3_small_patch16_224", {"global_pool": "avg"}, "pools by the average"),
        ("vit_base_patch32_clip_224", {"global_pool": "avg"}, "pools by the average"),
        ("vit_base_patch32_clip_224", {"no_embed_class": True}, "class token has no position"),
        ("vit_base_patch32_clip_224", {"qkv_bias": False}, "qkv has no bias"),
        ("vit_base_patch16_siglip_224", {"num_classes": 10}, "another head"),
        ("vit_base_patch16_siglip_gap_224", {"fc_norm": True}, "no norm after its last block"),
        ("vit_base_patch16_siglip_gap_224", {"global_pool": "max"}, "pools by max"),
        ("aimv2_large_patch14_224", {"qkv_bias": True}, "no place for its blocks.23.attn.qkv.bias"),
        ("aimv2_large_patch14_224", {"class_token": True}, "no place for its cls_token"),
        ("vit_small_patch16_dinov3", {}, "pools by the average"),
        ("vit_small_patch16_lingbot", {"rope_grid_offset": 1.0}, "another grid"),
        ("vit_small_patch16_lingbot", {"use_abs_pos_emb": True}, "no place for its pos_embed"),
        ("deit_tiny_distilled_patch16_224", {"num_classes": 0}, "needs a head"),
        ("beit_base_patch16_224", {"use_shared_rel_pos_bias": True}, "RelativePositionBias"),
        ("convnext_atto", {"norm_eps": 1e-5}, "epsilon is 1e-05"),
        ("convnext_atto", {"kernel_sizes": 5}, "kernel_size"),
        ("convnext_atto", {"output_stride": 16}, "Conv2dSame|stride"),
        ("resnet50c", {}, "deep stem"),
        ("resnet18", {"output_stride": 16}, "stride"),
        ("resnet18", {"global_pool": "max"}, "AdaptiveMaxPool2d"),
        ("wide_resnet50_2", {}, "inner width"),
        ("regnety_002", {"se_ratio": 0.5}, "SE ratio"),
        ("efficientnet_b0", {}, "pads evenly"),
        ("tf_efficientnet_l2.ns_jft_in1k_475", {}, "odd size"),
        ("swin_s3_tiny_224", {}, "window size varies"),
    ],
)
def test_a_near_miss_is_not_forced(architecture, arguments, obstacle):
    cfg = timm.get_pretrained_cfg(architecture).to_dict()
    model = timm_model.build(Blueprint(architecture=architecture, model_args=arguments, pretrained_cfg=cfg))
    with pytest.raises(NotRepresentableError, match=obstacle):
        families.of(model)


@pytest.mark.parametrize(
    ("name", "key", "change"),
    [
        ("vit without class position", "vit.embeddings.position_embeddings", lambda t: t[:, 0].fill_(1e-3)),
        ("vit backbone", "pooler.dense.weight", lambda t: t.mul_(1.001)),
        ("convnextv2 by convolutions", "convnextv2.encoder.stages.1.layers.0.grn.weight", lambda t: t.neg_()),
        ("regnet y", "regnet.embedder.embedder.normalization.running_var", lambda t: t.mul_(1.001)),
    ],
)
def test_a_wrong_computed_tensor_or_statistic_is_caught_twice(name, key, change, released, tmp_path):
    release = released(name)[-1].folder
    folder = shutil.copytree(release, tmp_path / "faulty")
    tensors = load_file(release / "model.safetensors")
    change(tensors[key])
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(pipeline.CheckError) as caught:
        pipeline.verify(folder, release.parent.parent / name)
    assert {"weights", "features"} <= {check.name for check in caught.value.result.checks if not check.ok}


def test_swinv2_is_refused_for_weights_that_feel_the_doubled_mask(hub, tmp_path):
    narrow = {"window_size": 4, "num_heads": [8, 16, 32]}  # in two dimensions, queries and keys often oppose each other
    model = variants.saved(tmp_path / "sharp", NATIVE["swinv2"][1], NATIVE["swinv2"][2] | narrow)
    tensors = {key: t.fill_(5) if "logit_scale" in key else t for key, t in model.state_dict().items()}
    save_file(tensors, tmp_path / "sharp" / "model.safetensors")
    with pytest.raises(pipeline.CheckError, match="mask twice") as caught:
        pipeline.run(tmp_path / "sharp", skip=["evaluate"])
    assert "--format timm" in caught.value.remedy
    assert pipeline.run(tmp_path / "sharp", skip=["evaluate"], format="timm").verify.max_logit_diff == 0

"""What is special to CLIP, SigLIP, AIMv2, DINOv3 and DeiT III: their heads, their files and their cards."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save, save_file

import pipeline
from pipeline.models import conversion
from tests.support import faults, micro, variants
from tests.support.cards import run_snippets
from tests.support.loopback import USER, RefusalError
from tests.support.variants import NATIVE

TINY_CLIP = "vit_xsmall_patch16_clip_224.tinyclip_yfcc15m"
_OPEN_CLIP_NAMES = {
    "patch_embed.proj": "conv1", "pos_embed": "positional_embedding", "cls_token": "class_embedding",
    "blocks": "transformer.resblocks", "norm_pre": "ln_pre", "norm1": "ln_1", "norm2": "ln_2", "norm": "ln_post",
    "qkv.": "in_proj_", "attn.proj": "attn.out_proj", "fc1": "c_fc", "fc2": "c_proj",
}  # fmt: skip


def in_open_clips_layout(model):
    tensors = {"text_projection": torch.ones(4, 4), "visual.proj": model.head.weight.detach().T.contiguous()}
    for key, tensor in model.state_dict().items():
        for ours, theirs in _OPEN_CLIP_NAMES.items():
            key = key.replace(ours, theirs)
        if not key.startswith("head"):
            tensors[f"visual.{key}"] = tensor.squeeze() if "embedding" in key else tensor
    return tensors


def test_a_tag_with_only_open_clips_file_gives_timms_embedding_as_its_card_says(cli, hub, token, monkeypatch):
    small = replace(timm.get_pretrained_cfg(TINY_CLIP), input_size=(3, 32, 32))
    monkeypatch.setitem(timm.models._registry._model_pretrained_cfgs, TINY_CLIP, small)
    model = micro.randomised(TINY_CLIP)
    model.head.bias.detach().zero_()
    hub.add(f"timm/{TINY_CLIP}", {"open_clip_model.safetensors": save(in_open_clips_layout(model))})

    def as_a_mirror(method, path):
        if path.endswith("/model.safetensors") and path.startswith("/timm/"):
            raise RefusalError(404)  # without the code that says what is missing

    assert cli(TINY_CLIP, "--skip", "evaluate", "--until", "fetch").status == 0
    hub.before = as_a_mirror
    run = cli(TINY_CLIP, "--refresh", "--skip", "evaluate", "--repo", f"{USER}/clip")
    assert (run.status, run.json["format"]) == (0, "transformers")

    scopes = run_snippets(hub.repos[f"{USER}/clip"].files["README.md"].decode())
    by_pipeline, by_class = scopes[:2]
    with torch.no_grad():
        features = model.forward_features(by_class["inputs"].pixel_values)
        torch.testing.assert_close(by_class["embedding"], model.forward_head(features), rtol=0, atol=1e-4)
    pooled = by_pipeline["extractor"](Image.open("photo.jpg"), pool=True, return_tensors=True)
    assert torch.cosine_similarity(pooled, features[:, 0]).item() > 0.999
    assert not transformers.AutoModel.from_pretrained(f"{USER}/clip", output_loading_info=True)[1]["missing_keys"]


def test_a_projection_with_a_trained_bias_is_never_released_without_it(cli):
    model = variants.saved(Path("tuned"), *NATIVE["clip"][1:])
    save_file(model.state_dict() | {"head.bias": torch.full((20,), 1e-6)}, "tuned/model.safetensors")
    assert cli("tuned", "--skip", "evaluate", "--until", "configure").json["format"] == "timm"
    run = cli("tuned", "--skip", "evaluate", "--format", "transformers")
    assert (run.status, run.json["error"]["remedy"]) == (2, "Use --format timm.")
    assert "its head.bias is not zero" in run.json["error"]["cause"]


def test_a_transformers_clip_keeps_its_projection_and_is_verified_with_it(cli, command):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.CLIPVisionConfig(**sizes, image_size=32, patch_size=16, projection_dim=12)
    model = micro.randomise(transformers.CLIPVisionModelWithProjection(config).eval())
    model.save_pretrained("encoder")
    transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32).save_pretrained("encoder")
    release = Path(cli("encoder", "--skip", "evaluate").json["folder"])
    scope = run_snippets((release / "README.md").read_text().replace('"encoder"', f'"{release}"'))[1]
    assert torch.equal(scope["embedding"], model(**scope["inputs"]).image_embeds)

    tensors = load_file(release / "model.safetensors")
    tensors["visual_projection.weight"].neg_()
    save_file(tensors, shutil.copytree(release, Path("faulty")) / "model.safetensors", {"format": "pt"})
    with pytest.raises(pipeline.CheckError) as caught:
        pipeline.verify("faulty", "encoder")
    assert {check.name for check in caught.value.result.checks if not check.ok} == {"weights", "features", "pipeline"}


def test_dinov3_is_native_with_the_class_token_and_a_wrong_rotation_is_caught(cli, hub, token):
    _, architecture, arguments = NATIVE["dinov3"]
    variants.saved(Path("dino"), architecture, arguments)
    release = Path(cli("dino", "--skip", "evaluate", "--repo", f"{USER}/dino").json["folder"])
    assert run_snippets(hub.repos[f"{USER}/dino"].files["README.md"].decode())[1]["embedding"].shape == (1, 24)
    faults.config(rope_theta=100.001)(shutil.copytree(release, Path("faulty")))
    with pytest.raises(pipeline.CheckError, match="differs from dino in: features"):
        pipeline.verify("faulty", "dino")


@pytest.mark.parametrize(
    ("tag", "model_type", "title"),
    [
        ("deit3_small_patch16_224.fb_in1k", "dinov2", "DeiT III"),
        ("vit_small_patch14_dinov2.lvd142m", "dinov2", "DINOv2"),
        ("vit_huge_patch14_gap_224.in1k_ijepa", "siglip_vision_model", "I-JEPA"),
        ("vit_base_patch16_siglip_gap_224.v2_webli", "siglip_vision_model", "SigLIP"),
    ],
)
def test_a_model_that_borrows_a_class_keeps_its_own_title(tag, model_type, title, tmp_path):
    assert conversion.configure(tmp_path, variants.described(tag)).title == title
    assert json.loads((tmp_path / "config.json").read_text())["model_type"] == model_type


@pytest.mark.parametrize(
    ("tag", "activation", "warnings"),
    [("vit_base_patch32_clip_224.openai", "gelu", 1), ("vit_base_patch32_clip_quickgelu_224.openai", "quick_gelu", 0)],
)
def test_clip_gets_timms_activation_and_a_warning_where_training_had_another(tag, activation, warnings, tmp_path):
    configured = conversion.configure(tmp_path, variants.described(tag))
    assert configured.architecture["hidden_act"] == activation
    assert sum("trained with QuickGELU" in limit for limit in configured.limits) == warnings


def test_a_fine_tuned_clip_classifier_stays_in_timms_format():
    described = variants.described("vit_base_patch32_clip_224.openai_ft_in1k")
    assert (described.format, "classifies the class token" in described.reason) == ("timm", True)


def test_a_dinov3_tags_file_is_native_when_it_pools_by_the_class_token(cli, hub):
    tag, sizes = "vit_small_patch16_dinov3.lvd1689m", {"embed_dim": 24, "depth": 2, "num_heads": 2}
    assert "global_pool=token" in variants.described(tag).reason
    micro.serve(hub, tag, model := micro.randomised(tag, global_pool="token", **sizes))
    arguments = [f"--model-arg={key}={value}" for key, value in (sizes | {"global_pool": "token"}).items()]
    run = cli(f"hf://timm/{tag}/model.safetensors", "--arch", tag, *arguments, "--skip", "evaluate")
    assert (run.status, run.json["format"]) == (0, "transformers")
    pixels = torch.randn(1, 3, 256, 256, generator=torch.Generator().manual_seed(0))
    got = transformers.AutoModel.from_pretrained(run.json["folder"])(pixels).pooler_output
    torch.testing.assert_close(got, model(pixels), rtol=0, atol=1e-5)


def test_a_dinov2_head_that_reads_the_patches_is_refused_for_timm(cli):
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=28)
    transformers.Dinov2ForImageClassification(config).save_pretrained("tuned")
    transformers.BitImageProcessor(size={"shortest_edge": 28}, crop_size=28).save_pretrained("tuned")
    run = cli("tuned", "--format", "timm", "--skip", "evaluate")
    assert run.status == 2
    assert "classifier.weight is not timm's tensor with columns of zeros" in run.json["error"]["cause"]

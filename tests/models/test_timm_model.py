import re

import pytest
import torch
from safetensors.torch import save_file

import pipeline
from pipeline.models import timm_model
from pipeline.sources import timm_registry
from tests.support import micro


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("swin_base_patch4_window7_224", "swin_base_patch4_window7_224.ms_in22k_ft_in1k"),
        ("swin_tiny_patch4_window7_224", "swin_tiny_patch4_window7_224.ms_in1k"),
        ("swin_base_patch4_window12_384.ms_in22k", "swin_base_patch4_window12_384.ms_in22k"),
        ("timm/Swin_Tiny_patch4_window7_224.ms_in1k ", "swin_tiny_patch4_window7_224.ms_in1k"),
    ],
)
def test_a_name_resolves_to_its_tag(typed, name):
    tag = timm_registry.lookup(typed)
    assert (tag.id, tag.repo, tag.license) == (name, f"timm/{name}", "mit")


@pytest.mark.parametrize(
    ("typed", "suggestion"),
    [
        ("swin_bsae_patch4_window7_224", "swin_base_patch4_window7_224"),
        ("swin-base-patch4-window7-224", "swin_base_patch4_window7_224"),
        ("swin_tiny", "swin_tiny_patch4_window7_224"),
        ("swin_tiny_patch4_window7_224.in1k", "swin_tiny_patch4_window7_224.ms_in1k"),
    ],
)
def test_a_mistyped_name_gets_suggestions(typed, suggestion):
    with pytest.raises(pipeline.InputError) as caught:
        timm_registry.lookup(typed)
    assert caught.value.remedy.startswith(f"Did you mean {suggestion}")


def test_the_original_downsample_layout_loads(micro_model, tmp_path):
    def original(key):
        return re.sub(r"(\d)\.downsample", lambda m: f"{int(m[1]) - 1}.downsample", key).replace("head.fc", "head")

    save_file({original(key): tensor for key, tensor in micro_model.state_dict().items()}, tmp_path / "old.safetensors")
    loaded = timm_model.load(micro.NAME, tmp_path / "old.safetensors")
    torch.testing.assert_close(loaded.state_dict(), micro_model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "damage",
    [
        lambda tensors: tensors.pop("norm.bias"),
        lambda tensors: tensors.update(extra=torch.ones(1)),
        lambda tensors: tensors.update({"head.fc.bias": torch.ones(1001)}),
    ],
)
def test_weights_that_do_not_fit_are_refused(damage, micro_model, tmp_path):
    tensors = micro_model.state_dict()
    damage(tensors)
    save_file(tensors, tmp_path / "bad.safetensors")
    with pytest.raises(pipeline.InputError, match="do not load into"):
        timm_model.load(micro.NAME, tmp_path / "bad.safetensors")


def test_a_tensor_that_timm_would_leave_random_is_refused(tmp_path):
    name = "convnextv2_atto.fcmae"  # which timm loads leniently
    tensors = micro.randomised(name).state_dict()
    del tensors["stages.1.blocks.0.conv_dw.weight"]
    save_file(tensors, tmp_path / "short.safetensors")
    with pytest.raises(pipeline.InputError, match=r"stages\.1\.blocks\.0\.conv_dw\.weight is missing"):
        timm_model.load(name, tmp_path / "short.safetensors")

import json
import re
from functools import partial

import pytest
import timm
import torch
from safetensors import safe_open

from pipeline.models import conversion, families
from pipeline.models.families.structure import NotRepresentableError
from tests.support import micro, variants

TAGS = timm.list_pretrained("swin_*_patch4_*")
# From the paper's table of variants, which the code under test never sees.
SIZES = {
    "tiny": (96, [2, 2, 6, 2], [3, 6, 12, 24]),
    "small": (96, [2, 2, 18, 2], [3, 6, 12, 24]),
    "base": (128, [2, 2, 18, 2], [4, 8, 16, 32]),
    "large": (192, [2, 2, 18, 2], [6, 12, 24, 48]),
}


def test_timm_has_sixteen_such_tags():
    assert len(TAGS) == 16


@pytest.mark.parametrize("tag", TAGS)
def test_config_processor_and_labels(tag, tmp_path):
    conversion.configure(tmp_path, variants.described(tag))
    config = json.loads((tmp_path / "config.json").read_text())
    processor = json.loads((tmp_path / "preprocessor_config.json").read_text())

    size, window, side = re.match(r"swin_(\w+)_patch4_window(\d+)_(\d+)", tag).groups()
    assert (config["embed_dim"], config["depths"], config["num_heads"]) == SIZES[size]
    assert (config["window_size"], config["image_size"]) == (int(window), int(side))
    assert processor["size"] == {"shortest_edge": {"224": 248, "384": 384}[side]}
    assert processor["crop_size"] == {"height": int(side), "width": int(side)}
    assert len(config["label2id"]) == (21841 if tag.endswith("in22k") else 1000)
    assert {str(index): name for name, index in config["label2id"].items()} == config["id2label"]


def test_names_on_disk_are_those_that_transformers_4_reads(micro_release):
    names = set(safe_open(micro_release / "model.safetensors", "pt").keys())
    block = "swin.encoder.layers.0.blocks.1."
    assert {
        block + "attention.self.query.weight",
        block + "attention.self.relative_position_index",
        block + "attention.output.dense.bias",
        block + "intermediate.dense.weight",
        "swin.encoder.layers.0.downsample.reduction.weight",
    } <= names
    assert not [name for name in names if "q_proj" in name or "attn_mask" in name or "layers.2.downsample" in name]


def test_the_config_comes_from_the_model_and_not_its_name():
    model = timm.create_model("swin_tiny_patch4_window7_224", window_size=2, img_size=64, mlp_ratio=2, qkv_bias=False)
    config = families.of(model).config(model)
    assert [config[key] for key in ("window_size", "image_size", "mlp_ratio", "qkv_bias")] == [2, 64, 2, False]


@pytest.mark.parametrize(
    ("change", "obstacle"),
    [
        ({"window_size": (4, 4, 2)}, "window size varies"),
        ({"mlp_ratio": (4, 4, 2)}, "MLP ratio varies"),
        ({"norm_layer": partial(torch.nn.LayerNorm, eps=1e-6)}, "epsilon"),
        ({"global_pool": "max"}, "averages"),
        ({"head_dim": 8}, "own width"),
        ({"always_partition": True}, "shifts windows"),
        ({"img_size": 80}, "padding"),
    ],
)
def test_a_near_miss_is_not_forced(change, obstacle):
    with pytest.raises(NotRepresentableError, match=obstacle):
        families.of(timm.create_model(micro.NAME, **change))

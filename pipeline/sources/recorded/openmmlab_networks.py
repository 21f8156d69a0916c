"""Find the timm model that is exactly the network of an mmpretrain or mmcls config.

A backbone's reader takes the settings that it understands out of the section, and whatever is left is refused.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import timm

from pipeline.models import timm_model
from pipeline.sources.recorded import names
from pipeline.sources.recorded.openmmlab_config import kind
from pipeline.sources.recorded.records import Obstacle, Recorded
from pipeline.training.mmpretrain_blocks import BN_EPS

# These settings matter only while training, or show in the tensors' shapes.
_HARMLESS = {
    "type", "_scope_", "init_cfg", "pretrained", "checkpoint_path", "frozen_stages", "norm_eval", "with_cp",
    "drop_rate", "drop_path_rate", "zero_init_residual", "in_channels", "num_classes", "img_size", "interpolate_mode",
    "memory_efficient", "requires_grad", "momentum", "inplace", "loss", "topk", "thr", "cal_acc", "init_scale",
    "train_cfg", "data_preprocessor",
}  # fmt: skip
_POOL = "GlobalAveragePooling"
_MULTI_LABEL_HEAD = "MultiLabelLinearClsHead"
_STACKED_HEAD = "StackedLinearClsHead"  # MobileNetV3's, which has a hidden layer
_VITS = {"tiny": (192, 12, 3, 768), "small": (384, 12, 6, 1536), "base": (768, 12, 12, 3072)}
_VITS |= {"large": (1024, 24, 16, 4096)}
_SWINS = ("tiny", "small", "base", "large")


class _UnlikeTimmError(Exception):
    """The network has a setting that timm's lacks. The arguments are those of `Obstacle.in_network`."""


class _Section:
    """A section of a config, which keeps track of the settings that nothing has read yet."""

    def __init__(self, name: str, entries: Mapping[str, Any]) -> None:
        self.name, self.kind, self.left = name, kind(entries), dict(entries)

    def take(self, key: str, default: Any = None) -> Any:
        """Return a setting that the caller applies."""
        return self.left.pop(key, default)

    def choose(self, key: str, *allowed: Any) -> Any:
        """Return a setting that must have one of these values, of which the first is its default."""
        if (value := self.take(key, allowed[0])) not in allowed:
            raise _UnlikeTimmError(f"{self.name}.{key}", value, f"{key}={allowed[0]!r}")
        return value

    def require(self, **defaults: Any) -> None:
        """Refuse each of these settings unless it has its default."""
        for key, default in defaults.items():
            self.choose(key, default)

    def require_layer(self, key: str, *kinds: str, eps: float = 1e-5) -> None:
        """Refuse a norm or an activation that is of another kind, or has another epsilon."""
        if (entries := self.take(key)) is None:
            return
        if kind(entries) not in kinds or entries.get("eps", 1e-5) != eps:
            raise _UnlikeTimmError(f"{self.name}.{key}", entries, f"the default {key}")
        layer = _Section(f"{self.name}.{key}", entries)
        layer.take("eps")
        layer.finish()

    def require_last(self, index: int) -> None:
        """Refuse a backbone whose last output, which is the one that the head reads, is of an earlier stage."""
        indices = self.take("out_indices", -1)
        if (indices[-1] if isinstance(indices, list) and indices else indices) not in (-1, index):
            raise _UnlikeTimmError(f"{self.name}.out_indices", indices, f"out_indices=({index},)")

    def finish(self) -> None:
        """Refuse the first setting that nothing has read."""
        for key, value in self.left.items():
            if key not in _HARMLESS:
                raise _UnlikeTimmError(f"{self.name}.{key}", value, f"no {key}")


class _Network(NamedTuple):
    """A timm model, with the neck and the heads that complete the backbone to the same network."""

    architecture: str
    model_args: dict[str, Any]
    neck: str = _POOL
    heads: tuple[str, ...] = ("LinearClsHead", _MULTI_LABEL_HEAD)
    multiple: int = 1  # The two agree only if the input's sides are multiples of this.


def read(model: Mapping[str, Any], input_size: list[int] | None) -> Recorded:
    """Return timm's equivalent of a config's `model`, or the first setting that rules one out as an obstacle."""
    section = _Section("model", model)
    if section.kind == "TimmClassifier":
        return Recorded(*_from_timm(section), {}, independent=False)
    if not isinstance(model.get("backbone"), dict):  # a class of the user's own, which says nothing about its layers
        return Recorded(None, {}, {})
    try:
        network = _classifier(section)
        if any(side % network.multiple for side in input_size or ()):
            raise _UnlikeTimmError("an input size", input_size, f"a multiple of {network.multiple}")
    except _UnlikeTimmError as error:
        return Recorded(None, {}, {}, obstacles=(Obstacle.in_network(*error.args),))
    independent = kind(model["head"]) == _MULTI_LABEL_HEAD
    return Recorded(network.architecture, network.model_args, {}, independent=independent)


def _classifier(model: _Section) -> _Network:
    """Return the network that a backbone, a neck and a head make together."""
    if model.kind not in ("ImageClassifier", ""):
        raise _UnlikeTimmError("model.type", model.kind, "type='ImageClassifier'")
    backbone = _Section("backbone", model.take("backbone"))
    if backbone.kind not in _BACKBONES:
        raise _UnlikeTimmError("backbone.type", backbone.kind, f"one of {', '.join(_BACKBONES)}")
    network = _BACKBONES[backbone.kind](backbone)
    necks, head = model.take("neck") or {}, _Section("head", model.take("head") or {})
    if isinstance(necks, list) and len(necks) > 1:
        raise _UnlikeTimmError("neck", list(map(kind, necks)), network.neck or "no neck")
    neck = _Section("neck", necks[0] if isinstance(necks, list) else necks)
    if neck.kind != network.neck:
        raise _UnlikeTimmError("neck.type", neck.kind or None, network.neck or "no neck")
    if head.kind not in network.heads:
        raise _UnlikeTimmError("head.type", head.kind or None, network.heads[0])
    neck.require(dim=2)
    head.require(hidden_dim=None)
    if head.kind == _STACKED_HEAD:
        if kind(activation := head.take("act_cfg", {"type": "ReLU"}) or {}) != "HSwish":
            raise _UnlikeTimmError("head.act_cfg", activation, "act_cfg=dict(type='HSwish')")
        head.require(norm_cfg=None)
        head.take("mid_channels")
        head.take("dropout_rate")
    head.take("act_cfg")  # It acts only on a hidden layer.
    for section in (backbone, neck, head, model):
        section.finish()
    return network


def _resnet(backbone: _Section) -> _Network:
    is_plain = backbone.kind.startswith("ResNet")
    depth = backbone.choose("depth", 50, 101, 152, *((18, 34) if is_plain else ()))
    backbone.choose("style", "pytorch", *(["caffe"] if depth < 50 else []))  # Only a bottleneck has a style.
    backbone.require(num_stages=4, strides=[1, 2, 2, 2], dilations=[1, 1, 1, 1], stem_channels=64, conv_cfg=None)
    # A wide ResNet doubles the bottlenecks' inner channels, and keeps their outputs.
    is_wide = backbone.kind == "ResNet" and depth in (50, 101) and backbone.left.get("expansion") == 2
    if is_wide and backbone.left.get("base_channels") == 128:
        backbone.require(base_channels=128, expansion=2)
    backbone.require(base_channels=64)
    backbone.choose("expansion", None, 1 if depth < 50 else 4)
    backbone.require_layer("norm_cfg", "BN", "BN2d", "SyncBN")
    backbone.require_last(3)
    name, shape = f"wide_resnet{depth}_2" if is_wide else f"resnet{depth}", {}
    if backbone.kind.startswith("SE"):
        backbone.require(se_ratio=16)
        name = f"se{name}"
    if backbone.kind.endswith("ResNeXt"):
        groups, width = backbone.take("groups", 32), backbone.take("width_per_group", 4)
        if timm.is_model(named := f"{name.replace('resnet', 'resnext')}_{groups}x{width}d"):
            name = named
        else:
            shape = {"cardinality": groups, "base_width": width}
    deep_stem = backbone.take("deep_stem", backbone.kind in ("ResNetV1c", "ResNetV1d"))
    avg_down = backbone.take("avg_down", backbone.kind == "ResNetV1d")
    if deep_stem and is_plain and timm.is_model(named := name + ("d" if avg_down else "c")):
        return _Network(named, {})
    stem = {"stem_type": "deep", "stem_width": 32} if deep_stem else {}
    return _Network(name, shape | stem | ({"avg_down": True} if avg_down else {}))


def _vit(backbone: _Section) -> _Network:
    is_distilled = backbone.kind == "DistilledVisionTransformer"
    zoo = {"small": (768, 8, 8, 2304), "base": _VITS["base"], "large": _VITS["large"], "huge": (1280, 32, 16, 5120)}
    zoo |= {f"deit-{size}": _VITS[size] for size in ("tiny", "small", "base")}
    zoo |= {name[: name.find("-") + 2]: shape for name, shape in zoo.items()}  # such as `b` and `deit-t`
    arch = backbone.take("arch", "base")
    if isinstance(arch, dict):
        shape = tuple(arch[key] for key in ("embed_dims", "num_layers", "num_heads", "feedforward_channels"))
    elif not (shape := zoo.get(str(arch).lower(), ())):
        raise _UnlikeTimmError("backbone.arch", arch, "arch='base'")
    backbone.require(with_cls_token=True, output_cls_token=True, pre_norm=False, patch_cfg={}, layer_cfgs={})
    backbone.require_layer("norm_cfg", "LN", eps=1e-6)
    backbone.require_last(shape[1] - 1)
    averages = backbone.choose("out_type", "cls_token", *(() if is_distilled else ["avg_featmap"])) != "cls_token"
    # timm has one final norm, either before the pooling or after it, and averaging brings its own.
    if (final_norm := backbone.take("final_norm", True)) == averages:
        raise _UnlikeTimmError("backbone.final_norm", final_norm, f"final_norm={not averages}")
    named = {known: size for size, known in _VITS.items() if not (is_distilled and size == "large")}
    model_args: dict[str, Any] = {"global_pool": "avg"} if averages else {}
    if shape not in named:
        width, depth, heads, hidden = shape
        # timm rounds the hidden width down, so a ratio that is not exact gets half a channel more.
        ratio = hidden / width if int(width * (hidden / width)) == hidden else (hidden + 0.5) / width
        model_args |= {"embed_dim": width, "depth": depth, "num_heads": heads, "mlp_ratio": ratio}
    for key, default in (("patch_size", 16), ("qkv_bias", True)):
        if (value := backbone.take(key, default)) != default:
            model_args[key] = value
    if scale := backbone.take("layer_scale_init_value"):
        model_args["init_values"] = scale
    size = named.get(shape, "base")
    if is_distilled:
        return _Network(f"deit_{size}_distilled_patch16_224", model_args, "", ("DeiTClsHead",))
    return _Network(f"vit_{size}_patch16_224", model_args, "", ("VisionTransformerClsHead", "LinearClsHead"))


def _swin(backbone: _Section) -> _Network:
    arch, model_args = backbone.take("arch", "tiny"), {}
    if isinstance(arch, dict):
        model_args = {"embed_dim": arch["embed_dims"], "depths": arch["depths"], "num_heads": arch["num_heads"]}
        size = "tiny"
    elif not (size := next((known for known in _SWINS if str(arch).lower() in (known, known[0])), "")):
        raise _UnlikeTimmError("backbone.arch", arch, "arch='tiny'")
    window = backbone.take("window_size", 7)
    match backbone.take("stage_cfgs", {}):
        case {"block_cfgs": {"window_size": int(stated), **of_blocks}, **others} if not (of_blocks or others):
            window = stated
        case other if other:
            raise _UnlikeTimmError("backbone.stage_cfgs", other, "no stage_cfgs but a window_size")
    backbone.require(patch_size=4, use_abs_pos_embed=False, pad_small_map=False, patch_cfg={})
    backbone.require(out_after_downsample=False)
    backbone.require_layer("norm_cfg", "LN")
    last = len(model_args.get("depths", range(4))) - 1
    backbone.require_last(last)
    model_args |= {"window_size": window} if window != 7 else {}
    # mmpretrain pads the features before it shifts them and timm afterwards, so they agree only without padding.
    return _Network(f"swin_{size}_patch4_window7_224", model_args, multiple=4 * 2**last * window)


def _convnext(backbone: _Section) -> _Network:
    arch, has_grn = backbone.take("arch", "tiny"), backbone.take("use_grn")
    family = "convnextv2" if has_grn else "convnext"
    name, model_args = f"{family}_{arch}", {}
    if isinstance(arch, dict):
        name, model_args = f"{family}_tiny", {"depths": arch["depths"], "dims": arch["channels"]}
    elif not timm.is_model(name):
        raise _UnlikeTimmError("backbone.arch", arch, "arch='tiny'")
    backbone.require(stem_patch_size=4, gap_before_final_norm=True)
    backbone.require_layer("norm_cfg", "LN2d", eps=1e-6)
    backbone.require_layer("act_cfg", "GELU")
    backbone.require_last(3)
    # timm's smallest models have 1x1 convolutions where the others have linear layers.
    if (convolves := not backbone.take("linear_pw_conv", True)) != (arch in ("atto", "femto", "pico", "nano")):
        model_args["conv_mlp"] = convolves
    scale = backbone.take("layer_scale_init_value", 1e-6)
    if scale <= 0 and not has_grn:  # timm ignores an argument of None, which is what would remove the scale.
        raise _UnlikeTimmError("backbone.layer_scale_init_value", scale, "a positive one")
    if scale > 0 and has_grn:
        model_args["ls_init_value"] = scale
    return _Network(name, model_args, neck="")


def _mobilenet_v2(backbone: _Section) -> _Network:
    backbone.require(widen_factor=1.0, conv_cfg=None)
    backbone.require_layer("norm_cfg", "BN", "BN2d", "SyncBN")
    backbone.require_layer("act_cfg", "ReLU6")
    backbone.require_last(7)
    return _Network("mobilenetv2_100", {})


def _mobilenet_v3(backbone: _Section) -> _Network:
    arch = backbone.choose("arch", "small", "large", "small_075")
    backbone.require(conv_cfg=None)
    backbone.require_layer("norm_cfg", "BN", "BN2d", "SyncBN", eps=BN_EPS)
    if backbone.left.get("out_indices") is not None:
        backbone.require_last(16 if arch == "large" else 12)
    backbone.take("out_indices")
    name = f"mobilenetv3_{arch}" if "_" in arch else f"mobilenetv3_{arch}_100"
    return _Network(name, {"bn_eps": BN_EPS}, heads=(_STACKED_HEAD,))


def _efficientnet(backbone: _Section) -> _Network:
    arch = backbone.choose("arch", *(f"b{size}" for size in range(9)))
    backbone.require(conv_cfg={"type": "Conv2dAdaptivePadding"})
    backbone.require_layer("norm_cfg", "BN", "BN2d", "SyncBN", eps=BN_EPS)
    backbone.require_layer("act_cfg", "Swish", "SiLU")
    backbone.require_last(6)
    return _Network(f"tf_efficientnet_{arch}", {})


def _densenet(backbone: _Section) -> _Network:
    depth = backbone.choose("arch", "121", "161", "169", "201")
    backbone.require(bn_size=4, compression_factor=0.5)
    backbone.require_layer("norm_cfg", "BN", "BN2d", "SyncBN")
    backbone.require_layer("act_cfg", "ReLU")
    backbone.require_last(3)
    return _Network(f"densenet{depth}", {})


def _timm_backbone(backbone: _Section) -> _Network:
    backbone.require(features_only=False)
    name, model_args = _from_timm(backbone)
    # The wrapper skips timm's head, which in the other families has a norm or a layer of its own.
    families = ("resnet", "efficientnet", "densenet", "regnet")
    if not timm.is_model(name) or timm_model.defining_module(name.partition(".")[0]) not in families:
        raise _UnlikeTimmError("backbone.model_name", name, "TimmClassifier in place of TIMMBackbone")
    model_args.pop("global_pool", None)  # The neck pools instead.
    return _Network(name, model_args)


def _from_timm(section: _Section) -> tuple[str, dict[str, Any]]:
    """Return the name and the arguments that a wrapper passes on to timm."""
    name, _ = names.current(str(section.take("model_name")))
    passed = section.left.keys() - (_HARMLESS - {"img_size"}) - timm_model.LOADING_ARGUMENTS
    return name, {key: section.take(key) for key in sorted(passed)}


_BACKBONES: dict[str, Callable[[_Section], _Network]] = {
    **dict.fromkeys(("ResNet", "ResNetV1c", "ResNetV1d", "ResNeXt", "SEResNet", "SEResNeXt"), _resnet),
    **dict.fromkeys(("VisionTransformer", "DistilledVisionTransformer"), _vit),
    "SwinTransformer": _swin,
    "ConvNeXt": _convnext,
    "MobileNetV2": _mobilenet_v2,
    "MobileNetV3": _mobilenet_v3,
    "EfficientNet": _efficientnet,
    "DenseNet": _densenet,
    "TIMMBackbone": _timm_backbone,
}

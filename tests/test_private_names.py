"""The private names of libraries that hubship relies on. docs/architecture.md lists each one with its reason."""

import ast
import inspect
import re

import pytest
import torch
from huggingface_hub import CommitOperationAdd
from timm.models import swin_transformer, swin_transformer_v2

from pipeline.core import resources
from pipeline.evaluation.inference import layers
from tests.support import outside, variants

NOT_A_LIBRARYS_SECRET = {
    "_replace",
    "_asdict",
    "_fields",
    "_exit",
}  # of named tuples and of `os`, which Python documents


def private_names(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name) if ast.unparse(node.value) != "self":
                yield name
            case ast.ImportFrom(module=module, names=names):
                yield from (*module.split("."), *(alias.name for alias in names))
            case ast.Call(args=[_, ast.Constant(value=str(name)), *_]) if ast.unparse(node.func).endswith("attr"):
                yield name
            case ast.Call(args=[ast.Constant(value=str(path)), *_]) if ast.unparse(node.func) == "mock.patch":
                yield from path.split(".")


def test_the_docs_list_exactly_those_that_the_code_uses():
    nodes = [ast.parse(path.read_bytes()) for path in resources.PACKAGE.rglob("*.py")]
    fields = {node.target for tree in nodes for node in ast.walk(tree) if isinstance(node, ast.AnnAssign)}
    ours = {field.id for field in fields if isinstance(field, ast.Name)}
    used = {name for tree in nodes for name in private_names(tree) if re.match("_[a-z]", name)}
    section = (outside.ROOT / "docs" / "architecture.md").read_text().split("## Private names")[1].split("\n## ")[0]
    assert used - ours - NOT_A_LIBRARYS_SECRET == set(re.findall(r"(?<=[.`])_[a-z]\w*", section))


def test_timm_reads_a_folders_config_without_building_the_model(tmp_path):
    from timm.models._hub import load_model_config_from_path

    variants.saved(tmp_path / "model", "test_resnet", {"num_classes": 3}, model_args={"drop_rate": 0.5})
    cfg, architecture, arguments = load_model_config_from_path(tmp_path / "model")
    assert (cfg["num_classes"], architecture, arguments["drop_rate"]) == (3, "test_resnet", 0.5)


@pytest.mark.parametrize("block", [swin_transformer.SwinTransformerBlock, swin_transformer_v2.SwinTransformerV2Block])
def test_a_swin_block_attends_through_the_method_that_the_ncnn_export_replaces(block):
    assert "self._attn(" in inspect.getsource(block.forward)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednns_operators_compute_a_linear_layer():
    x, weight, bias, onednn = torch.randn(2, 4), torch.randn(3, 4), torch.randn(3), torch.ops.mkldnn
    got = onednn._linear_pointwise(x, onednn._reorder_linear_weight(weight, 784), bias, "none", [], "")
    torch.testing.assert_close(got, x @ weight.T + bias)
    assert {type(onednn._is_mkldnn_fp16_supported()), type(onednn._is_mkldnn_bf16_supported())} == {bool}


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednns_operators_compute_a_convolution():
    x, layer = torch.randn(2, 4, 9, 9), torch.nn.Conv2d(4, 6, 3, stride=2, padding=1, groups=2)
    with torch.no_grad():
        forward = layers.convolution(layer)
        assert forward != layer.forward
        torch.testing.assert_close(forward(x), layer(x))


def test_a_compiled_model_holds_the_original():
    model = torch.nn.Linear(1, 1)
    assert torch.compile(model, backend="eager")._orig_mod is model


def test_an_upload_has_room_for_the_hubs_word_that_it_ignores_the_file():
    assert CommitOperationAdd("name", b"content")._should_ignore is None


@outside.needs_3_14
def test_ray_starts_its_dashboard_through_the_function_that_is_patched_out():
    script = "import inspect, ray._private.node as node; print(inspect.getsource(node))"
    assert "ray._private.services.start_api_server(" in outside.python("-c", script).stdout

"""`pipeline.run(module, name=, transform=, labels=)`."""

import copy
import json
from pathlib import Path

import peft
import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn
from torchvision import transforms as v1
from torchvision.transforms import v2

import pipeline
from pipeline.models import probes
from tests.support import micro, shades
from tests.support.loopback import USER

TREES = ["oak", "elm", "ash"]
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
TRANSFORMS = {
    "timm": timm.data.create_transform(64, mean=MEAN, std=STD, crop_pct=0.9),
    "v1, squashing": v1.Compose([v1.Resize((64, 64)), v1.ToTensor(), v1.Normalize(MEAN, STD)]),
    "v2": v2.Compose([v2.Resize(72), v2.CenterCrop(64), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]),
    "preset": torchvision.models.ResNet18_Weights.DEFAULT.transforms(crop_size=64, resize_size=80),
}


def release(module, transform=TRANSFORMS["timm"], **options):
    stated = {"name": "trees", "transform": transform, "labels": TREES, "task": "single-label"}
    return pipeline.run(module, **stated | options)


def assert_equal(result, module, transform):
    """What a consumer gets from the folder is what the user gets from their own objects."""
    image = probes.image(300, 300)
    model = transformers.AutoModelForImageClassification.from_pretrained(result.folder)
    inputs = transformers.AutoImageProcessor.from_pretrained(result.folder, backend="pil")(image, return_tensors="pt")
    with torch.no_grad():
        torch.testing.assert_close(model(**inputs).logits, module.eval()(transform(image)[None]), rtol=0, atol=1e-4)
    assert list(model.config.id2label.values()) == TREES


class Wrapped(nn.Module):
    def __init__(self, then=lambda logits: logits):
        super().__init__()
        self.encoder = timm.create_model("test_resnet", num_classes=0)
        self.output, self.then = nn.Sequential(nn.Dropout(0.5), nn.Linear(96, 3)), then
        micro.randomise(self)

    def forward(self, x):
        return self.then(self.output(self.encoder(x)))


@pytest.mark.parametrize("kind", TRANSFORMS)
def test_each_librarys_transform_becomes_the_releases_processor(kind, hub):
    module = micro.randomised("test_resnet", num_classes=3)
    result = release(module, TRANSFORMS[kind])
    assert_equal(result, module, TRANSFORMS[kind])
    assert (result.assumptions, [check.ok for check in result.verify.checks]) == ((), [True] * 5)


def test_a_module_is_pushed_as_it_is_and_stays_untouched(hub, token):
    module = Wrapped().train()
    result = release(module, labels={"ash": 2, "oak": 0, "elm": 1})
    assert all(part.training for part in module.modules())
    assert_equal(result, module, TRANSFORMS["timm"])
    files = hub.repos[f"{USER}/trees"].files
    assert b"pipeline.run(module, name='trees'" in files["README.md"]
    assert [name for name, content in files.items() if b"/tmp" in content or b"hubship-module" in content] == []
    assert release(module).publish.changed is False


def test_a_compiled_module_is_released_without_compiling(hub):
    graphs = []
    module = micro.randomised("test_resnet", num_classes=3)
    result = release(torch.compile(module, backend=lambda graph, _: graphs.append(graph) or graph))
    assert_equal(result, module, TRANSFORMS["timm"])
    assert graphs == []


def test_the_remedy_for_a_module_with_adapters_works(hub):
    settings = peft.LoraConfig(target_modules=["fc"], init_lora_weights=False)
    module = peft.get_peft_model(micro.randomised("test_resnet", num_classes=3), settings)
    with pytest.raises(pipeline.InputError, match="merge_and_unload"):
        release(module)
    assert_equal(release(copy.deepcopy(module).merge_and_unload()), module, TRANSFORMS["timm"])


def test_torchvisions_model_with_a_transform_that_resizes_a_tensor(hub):
    module = micro.randomise(torchvision.models.resnet18(num_classes=3))
    steps = [
        v2.ToImage(),
        v2.Resize(67),
        v2.CenterCrop(64),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD),
    ]
    result = release(module, v2.Compose(steps))
    settings = json.loads((result.folder / "preprocessor_config.json").read_text())
    assert (result.format, settings["size"], settings["image_mean"]) == ("transformers", {"shortest_edge": 67}, MEAN)
    assert "only if it resizes with Pillow" in result.verify.checks[2].detail


def test_a_pooling_that_no_tensor_shows_is_kept(hub):
    module = micro.randomised("test_resnet", num_classes=3, global_pool="max")
    assert_equal(release(module), module, TRANSFORMS["timm"])


def with_another_epsilon():
    module = micro.randomised("test_resnet", num_classes=3)
    module.bn1.eps = 1.1e-5
    return module


@pytest.mark.parametrize(
    ("module", "transform", "failed"),
    [
        (lambda: Wrapped(lambda logits: logits.log_softmax(1)), TRANSFORMS["timm"], "features"),
        (with_another_epsilon, TRANSFORMS["timm"], "features"),
        (Wrapped, v1.Compose([TRANSFORMS["timm"], lambda pixels: pixels.flip(0)]), "processor"),
    ],
)
def test_what_the_tensors_and_the_steps_do_not_show_fails_its_check(module, transform, failed, hub, token):
    with pytest.raises(pipeline.CheckError) as caught:
        release(module(), transform)
    assert [check.name for check in caught.value.result.verify.checks if not check.ok] == [failed]
    assert not Path("releases").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"transform": None}, "needs a name and a transform"),
        ({"transform": timm.data.create_transform(64, is_training=True)}, "random step"),
        ({"transform": v1.ToTensor()}, "cannot read the transform"),
        ({"transform": v1.Resize((64, 64))}, "does not run on what the transform gives"),
        ({"labels": TREES[:2]}, "3 outputs, and labels has 2"),
        ({"labels": set(TREES)}, "no order"),
    ],
)
def test_bad_input(options, cause, hub):
    with pytest.raises(pipeline.InputError, match=cause):
        release(micro.randomised("test_resnet", num_classes=3), **options)


def test_a_function_is_a_transform_where_the_recipe_states_what_it_does(hub):
    module = micro.randomised("test_resnet", num_classes=3)
    Path("r.yaml").write_text(shades.RECIPE)
    assert_equal(release(module, lambda image: shades.transform()(image), config="r.yaml"), module, shades.transform())
    with pytest.raises(pipeline.CheckError, match="processor"):
        release(module, lambda image: shades.transform(mean=MEAN)(image), config="r.yaml")


@pytest.mark.parametrize(
    "loss", [torch.nn.CrossEntropyLoss(), torch.nn.BCEWithLogitsLoss()], ids=["softmax", "sigmoid"]
)
def test_a_gradient_that_is_left_from_training_shows_a_softmax(loss, hub):
    torch.manual_seed(0)
    module = timm.create_model("test_resnet", num_classes=3)
    with torch.autocast("cpu", torch.bfloat16):
        logits = module.get_classifier()(torch.rand(8, module.num_features))
    loss(logits.float(), torch.eye(3)[torch.arange(8) % 3]).backward()
    assumed = [one.setting for one in release(module, task=None).assumptions]
    assert assumed == ([] if isinstance(loss, torch.nn.CrossEntropyLoss) else ["configure.task"])

"""Short trainings with each real trainer, released and compared with the trainer's own model and transform."""

import argparse
import json
from pathlib import Path

import pytest
import timm
import torch
import torchvision
import transformers
import yaml
from PIL import Image

from tests.support import shades

STEPS = 30


def with_timms_saver():
    """It numbers the classes as timm's loader does, and records what `train.py` records."""
    args = {"model": "test_resnet", "num_classes": 3, "img_size": 32, "crop_pct": 0.8, "interpolation": "bilinear"}
    args |= {"mean": shades.MEAN, "std": shades.STD, "dataset": "", "class_map": "", "crop_mode": "center"}
    transform = timm.data.create_transform(32, interpolation="bilinear", mean=shades.MEAN, std=shades.STD, crop_pct=0.8)
    dataset = timm.data.ImageDataset("shades/train", transform=transform)
    model = shades.train(timm.create_model("test_resnet", num_classes=3), dataset, STEPS)
    Path("run").mkdir()
    Path("run/args.yaml").write_text(yaml.safe_dump(args))
    optimizer = torch.optim.SGD(model.parameters())
    timm.utils.CheckpointSaver(model, optimizer, argparse.Namespace(**args), checkpoint_dir="run").save_checkpoint(
        0, 100
    )
    timm.utils.update_summary(0, {"loss": 0.1}, {"top1": 100.0}, "run/summary.csv", write_header=True)
    return ("run", "--labels", "shades/train"), model, transform, list(dataset.reader.class_to_idx)


def with_lightning():
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self, model_name, num_classes):
            super().__init__()
            self.save_hyperparameters()
            self.backbone = timm.create_model(model_name, num_classes=0)
            self.head = torch.nn.Linear(self.backbone.num_features, num_classes)

        def forward(self, pixels):
            return self.head(self.backbone(pixels))

        def training_step(self, batch):
            return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

        def validation_step(self, batch):
            self.log("val_acc", (self(batch[0]).argmax(1) == batch[1]).float().mean())

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.003)

    model, logger = Classifier("test_resnet", 3), lightning.pytorch.loggers.CSVLogger(".")
    train, val = (shades.batch(shades.dataset(split)) for split in ("shades/train", "shades/val"))
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, logger=logger, enable_progress_bar=False)
    trainer.fit(model, *(torch.utils.data.DataLoader(batches, None) for batches in ([train] * STEPS, [val])))
    return (logger.log_dir, "--labels", "names.txt", "--config", "right.yaml"), model, shades.transform(), shades.NAMES


def with_the_trainer():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic")
    config.id2label, config.label2id = dict(enumerate(shades.NAMES)), {name: n for n, name in enumerate(shades.NAMES)}
    model = transformers.ResNetForImageClassification(config)
    processor = transformers.ViTImageProcessorPil(size=32, image_mean=shades.MEAN, image_std=shades.STD)

    def transform(image):
        return processor(image, return_tensors="pt").pixel_values[0]

    rows = [{"pixel_values": pixels, "labels": label} for pixels, label in shades.dataset("shades/train", transform)]
    settings = {"max_steps": 2 * STEPS, "learning_rate": 0.01, "per_device_train_batch_size": 48, "use_cpu": True}
    settings |= {"eval_strategy": "steps", "eval_steps": 2 * STEPS, "report_to": [], "disable_tqdm": True}
    transformers.Trainer(
        model,
        transformers.TrainingArguments("out", **settings),
        train_dataset=rows,
        eval_dataset=rows,
        processing_class=processor,
        compute_metrics=lambda found: {"accuracy": (found.predictions.argmax(1) == found.label_ids).mean()},
    ).train()
    return ("out",), lambda pixels: model.eval()(pixels).logits, transform, shades.NAMES


def with_a_plain_torchvision_loop():
    model = torchvision.models.resnet18()
    model.fc = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(512, 3))
    dataset = shades.dataset("shades/train")
    torch.save(
        {"net": shades.train(model, dataset, STEPS).state_dict(), "class_to_idx": dataset.class_to_idx}, "net.pth"
    )
    return ("net.pth", "--arch", "resnet18", "--config", "right.yaml"), model, shades.transform(), shades.NAMES


@pytest.mark.parametrize(
    "train",
    [
        with_lightning,
        *(
            pytest.param(one, marks=pytest.mark.slow)
            for one in (with_timms_saver, with_the_trainer, with_a_plain_torchvision_loop)
        ),
    ],
)
def test_the_release_is_the_trained_model_and_a_wrong_reading_fails_by_its_cause(train, cli):
    shades.write("shades")
    Path("names.txt").write_text("\n".join(shades.NAMES))
    Path("right.yaml").write_text(shades.RECIPE)
    torch.manual_seed(0)
    source, model, transform, names = train()
    args = (*source, "--dataset", "shades/val")
    run = cli(*args)
    assert (run.status, run.json["assumptions"]) == (0, []), run.stderr
    assert run.json["evaluate"]["top1"] >= 95

    released = transformers.AutoModelForImageClassification.from_pretrained(run.json["folder"])
    processor = transformers.AutoImageProcessor.from_pretrained(run.json["folder"], backend="pil")
    image = Image.open("shades/val/dusk/0.png")
    with torch.no_grad():
        wanted = (model.eval() if isinstance(model, torch.nn.Module) else model)(transform(image)[None])
        torch.testing.assert_close(released(**processor(image, return_tensors="pt")).logits, wanted, rtol=0, atol=1e-4)
    assert list(released.config.id2label.values()) == names

    Path("shuffled.txt").write_text("\n".join(names[1:] + names[:1]))
    shuffled = cli(*args, "--labels", "shuffled.txt")
    assert (shuffled.status, f"in this order: {', '.join(map(repr, names))}" in shuffled.stderr) == (1, True)

    changed = yaml.safe_load(shades.RECIPE)["configure"] if "--config" in source else {}
    Path("mean.yaml").write_text(json.dumps({"configure": changed | {"mean": [0.2] * 3}}))
    wrong = cli(*args, "--config", "mean.yaml")
    assert (wrong.status, "configure.mean: [0.5, 0.5, 0.5]" in wrong.stderr) == (1, True), wrong.stderr

import json
import re

import pytest
import torch

import pipeline
from pipeline.training.choice import Chooser
from pipeline.training.run_folder import Run

ACCURACIES = [0.25, 0.875, 0.5, 0.75, 0.625, 0.125]


def read(tmp_path, text):
    (tmp_path / "any name").write_text(text)
    return pipeline.inspect(tmp_path / "any name").log


def fit(folder, **settings):
    """Train with Lightning's own logger, and keep each checkpoint with its score in its name."""
    import lightning
    from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
    from lightning.pytorch.loggers import CSVLogger

    class Net(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = torch.nn.Linear(1, 1)

        def training_step(self, batch, index):
            self.log("train_acc", 1.0)
            self.log("train_loss", loss := self.model(batch).square().mean(), on_step=True, on_epoch=True)
            return loss

        def validation_step(self, batch, index):
            score = ACCURACIES[self.global_step // 2 - 1] if self.trainer.state.fn == "fit" else 1.0
            self.log("val_acc", score, on_step=True, on_epoch=True, batch_size=1)

        def test_step(self, batch, index):
            self.log("test_acc", 0.375, batch_size=1)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    saver = ModelCheckpoint(filename="{epoch}-{step}-{val_acc:.3f}", monitor="val_acc", mode="max", save_top_k=-1)
    trainer = lightning.Trainer(
        max_epochs=3, logger=CSVLogger(folder), callbacks=[saver, LearningRateMonitor()], log_every_n_steps=1,
        accelerator="cpu", enable_progress_bar=False, enable_model_summary=False, **settings,
    )  # fmt: skip
    net, data = Net(), torch.utils.data.DataLoader(torch.ones(4, 1))
    trainer.validate(net, data, verbose=False)
    trainer.fit(net, data, data)
    trainer.validate(net, data, verbose=False)
    trainer.test(net, data, verbose=False)
    return Run(folder / "lightning_logs" / "version_0"), saver.best_model_path


@pytest.mark.parametrize(("settings", "counter"), [({}, "epoch"), ({"val_check_interval": 2}, "step")])
def test_lightnings_scores_stand_where_its_checkpoints_name_them(settings, counter, tmp_path):
    run, best = fit(tmp_path, **settings)
    named = [re.search(rf"{counter}=(\d+).*val_acc=(.*)", path.stem).groups() for path in run.checkpoints]
    assert run.log.dialect == "lightning"
    assert run.log.series["raw"] == {"top1": sorted((int(step), 100 * float(score)) for step, score in named)}
    assert [test["scores"]["top1"] for test in run.log.tests] == [100, 100, 37.5]
    assert str(Chooser(run, run.checkpoints).pick(None).path) == best


@pytest.mark.parametrize(
    "name", ["val_acc", "val/acc", "valid_accuracy", "val_acc1", "Val Accuracy", "val_top1_acc", "acc/val", "val/acc@1"]
)
@pytest.mark.parametrize("scores", [(0.005, 0.75), (0.5, 75)])
def test_an_accuracy_is_top1_in_percent_however_it_is_spelt(name, scores, tmp_path):
    found = read(tmp_path, f"epoch,step,{name}\n0,9,{scores[0]}\n1,19,{scores[1]}\n")
    assert found.series["raw"] == {"top1": [(0, 0.5), (1, 75)]}


def test_ultralytics_results(tmp_path):
    header = "   epoch,  train/loss,metrics/accuracy_top1,metrics/accuracy_top5,  val/loss,  lr/pg0\n"
    found = read(tmp_path, header + "  1,  1.1,  0.5,  1,  0.9, 0.1\n  2,  0.8,  0.75,  1,  0.7, 0.1\n")
    assert found.dialect == "ultralytics"
    assert found.final["raw"] == {"top1": (2, 75), "top5": (2, 100), "val/loss": (2, 0.7)}
    header = "epoch,time,train/box_loss,train/cls_loss,metrics/mAP50(B),metrics/mAP50-95(B)\n"
    found = read(tmp_path, header + "1,9.5,1.5,0.25,0.5,0.25\n")
    assert found.final["raw"] == {"bbox_mAP_50": (1, 50), "bbox_mAP": (1, 25)}
    assert found.loss["average"] == [(1, 1.75)]


@pytest.mark.parametrize(
    "header", ["epoch,train_loss,val_acc", "epoch,accuracy,val_accuracy", "epoch,eval_loss,eval_acc"]
)
def test_a_table_of_another_script_is_not_taken_for_timms(header, tmp_path):
    with pytest.raises(pipeline.InputError, match="known dialect"):
        read(tmp_path, f"{header}\n1,0.9,0.5\n")


@pytest.mark.parametrize(
    ("trained", "stated", "config"),
    [
        (15950, 16000, ""),
        (16000, 16000, ""),
        (16000, 250, ""),
        (15950, 250, ""),
        (15950, 250, "evaluation = dict(interval=16000, metric='mIoU')"),
    ],
)
def test_mmsegs_score_stands_at_its_checkpoint(trained, stated, config, tmp_path):
    def training(step):
        return {"mode": "train", "epoch": 1, "iter": step, "decode.acc_seg": 80.0, "loss": 0.5}

    rows = [{"config": config}, training(trained - 50), training(trained)]
    rows += [{"mode": "val", "epoch": 1, "iter": stated, "mIoU": 0.47}, training(16050)]
    assert read(tmp_path, "".join(json.dumps(row) + "\n" for row in rows)).series["raw"] == {"mIoU": [(16000, 47)]}

from argparse import Namespace

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from pipeline.training import checkpoint, monitored
from pipeline.training.choice import Chooser
from pipeline.training.run_folder import Run

CALLBACKS = (EarlyStopping("val_loss"), ModelCheckpoint(), ModelCheckpoint(monitor="val_f1", mode="max"))


@pytest.mark.parametrize(
    ("entries", "wanted"),
    [
        ({"args": Namespace(eval_metric="top5")}, ("top5", None)),
        ({"callbacks": {callback.state_key: callback.state_dict() for callback in CALLBACKS}}, ("val_f1", True)),
        ({"meta": {"cfg": "hook = dict(save_best=[\n    'accuracy/top5',\n])"}}, ("accuracy/top5", None)),
        ({"meta": {"cfg": "hook = dict(rule='less', save_best='ece')"}}, ("ece", False)),
        ({"meta": {"cfg": "hook = dict(save_best='auto')"}}, None),
        ({}, None),
    ],
)
def test_a_checkpoint_names_the_metric_that_its_run_went_by(entries, wanted, tmp_path):
    torch.save({"state_dict": {"w": torch.ones(1)}} | entries, tmp_path / "c.pth")
    assert monitored.of(checkpoint.read(tmp_path / "c.pth")) == wanted


@pytest.mark.parametrize(
    ("metric", "mode", "best"),
    [("val_ece", "min", 2), ("val_ece", "max", 1), ("val_loss", "min", 2), ("val_acc", "min", 1)],
)
def test_lightnings_mode_gives_the_direction_of_a_metric_that_is_no_accuracy(metric, mode, best, tmp_path):
    (tmp_path / "metrics.csv").write_text(f"epoch,step,{metric}\n0,9,0.5\n1,19,0.75\n2,29,0.25\n")
    callback = ModelCheckpoint(monitor=metric, mode=mode)
    recorded = {"pytorch-lightning_version": "2.5.0", "callbacks": {callback.state_key: callback.state_dict()}}
    for epoch in range(3):
        torch.save({"state_dict": {"w": torch.ones(1)}} | recorded, tmp_path / f"epoch={epoch}.ckpt")
    run = Run(tmp_path)
    assert Chooser(run, run.checkpoints).pick(None).step == best

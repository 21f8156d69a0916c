from argparse import Namespace

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from pipeline.training import checkpoint, monitored

CALLBACKS = (EarlyStopping("val_loss"), ModelCheckpoint(), ModelCheckpoint(monitor="val_f1", mode="max"))


@pytest.mark.parametrize(
    ("entries", "wanted"),
    [
        ({"args": Namespace(eval_metric="top5")}, "top5"),
        ({"callbacks": {callback.state_key: callback.state_dict() for callback in CALLBACKS}}, "val_f1"),
        ({"meta": {"cfg": "hook = dict(save_best=[\n    'accuracy/top5',\n])"}}, "accuracy/top5"),
        ({"meta": {"cfg": "hook = dict(save_best='auto')"}}, None),
        ({}, None),
    ],
)
def test_a_checkpoint_names_the_metric_that_its_run_went_by(entries, wanted, tmp_path):
    torch.save({"state_dict": {"w": torch.ones(1)}} | entries, tmp_path / "c.pth")
    assert monitored.metric(checkpoint.read(tmp_path / "c.pth")) == wanted

"""Checkpoints from the real savers, whose raw and EMA weights the tests keep their own copies of."""

import argparse
import copy
import gc
import os
import pickle
import sys
import weakref
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel
from yacs.config import CfgNode

import pipeline
from pipeline.training import checkpoint
from pipeline.training.choice import Chooser
from pipeline.training.run_folder import Run
from tests.support import micro, outside

BATCH = (torch.linspace(-1, 1, 16).reshape(4, 4), torch.tensor([0, 1, 0, 1]))


def network():
    return nn.Sequential(nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, 2))


def trained():
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), lr=np.float64(0.125))
    nn.functional.cross_entropy(model(BATCH[0]), BATCH[1]).backward()
    optimizer.step()
    return model, optimizer


def by_timm(folder):
    model, optimizer = trained()
    ema, scaler = timm.utils.ModelEmaV3(network()), timm.utils.NativeScaler("cpu")
    args = argparse.Namespace(model="net", output=folder)
    saver = timm.utils.CheckpointSaver(model, optimizer, args, ema, scaler, checkpoint_dir=str(folder))
    saver.save_checkpoint(1, metric=50.0)
    return folder / "last.pth.tar", model, ema.module


def by_mmengine(folder):
    from mmengine.model import BaseModel
    from mmengine.runner import Runner

    class Net(BaseModel):
        def __init__(self):
            super().__init__()
            self.net = network()

        def forward(self, inputs, labels, mode):
            return {"loss": nn.functional.cross_entropy(self.net(inputs), labels)}

    runner = Runner(
        Net(),
        str(folder),
        train_dataloader=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*BATCH), 2),
        train_cfg={"by_epoch": True, "max_epochs": 2},
        optim_wrapper={"optimizer": {"type": "Adam", "lr": 0.125}},
        custom_hooks=[{"type": "EMAHook", "momentum": 0.3}],
        env_cfg={"mp_cfg": {}},
        log_level="ERROR",
    )
    runner.train()
    ema = next(hook for hook in runner.hooks if hasattr(hook, "ema_model")).ema_model
    return folder / "epoch_2.pth", runner.model.net, ema.module.net


def by_lightning(folder):
    import lightning
    from lightning.pytorch.callbacks import Callback, ModelCheckpoint, WeightAveraging

    class Net(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.criterion = network(), nn.CrossEntropyLoss(torch.ones(2))

        def training_step(self, batch, index):
            return self.criterion(self.model(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.125)

    class Keep(Callback):  # at the end, Lightning overwrites the raw weights
        def on_train_epoch_end(self, trainer, module):
            self.raw = copy.deepcopy(module.model)

    keep, net = Keep(), Net()
    callbacks = [WeightAveraging(), keep, ModelCheckpoint(folder, "net")]
    trainer = lightning.Trainer(
        max_epochs=2, callbacks=callbacks, logger=False, accelerator="cpu", enable_progress_bar=False
    )
    trainer.fit(net, torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*BATCH), 2))
    return folder / "net.ckpt", keep.raw, net.model


def by_a_script(extras, **saving):
    def write(folder):
        (model, optimizer), ema = trained(), network()
        wrapped = nn.DataParallel(torch.compile(model))
        content = {"model": wrapped.state_dict(), "model_ema": ema.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(content | {"epoch": 1, "scaler": {"scale": 65536.0}} | extras, folder / "c.pth", **saving)
        return folder / "c.pth", model, ema

    return write


ODDITIES = {
    "args": argparse.Namespace(out=Path("x")),
    "best": np.float32(0.5),
    "seen": deque([np.eye(2)]),
    "by": defaultdict(list, a=[1]),
}
LOOP = argparse.Namespace()
LOOP.parent, LOOP.children = LOOP, [LOOP] * 9
WRITERS = {
    "timm": by_timm,
    "mmengine": by_mmengine,
    "lightning": by_lightning,
    "swin": by_a_script({"config": CfgNode({"MODEL": {"NAME": "net"}})}),
    "a config that contains itself": by_a_script({"config": LOOP}),
    "deit": by_a_script(ODDITIES),
    "before PyTorch 1.6": by_a_script(ODDITIES, _use_new_zipfile_serialization=False),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_raw_and_ema_mean_what_they_say_and_training_resumes(writer, tmp_path):
    path, raw, ema = WRITERS[writer](tmp_path)
    assert not torch.equal(raw[0].weight, ema[0].weight)
    for kind, wanted in (("raw", raw), ("ema", ema)):
        model = network()
        state = pipeline.load_checkpoint(nn.DataParallel(model), path, kind)
        torch.testing.assert_close(model.state_dict(), wanted.state_dict(), rtol=0, atol=0)
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.load_state_dict(state.optimizer)
    assert (state.start_epoch, optimizer.param_groups[0]["lr"], len(optimizer.state)) == (2, 0.125, 4)
    assert (state.scaler or {}).get("scale") == (None if writer in ("mmengine", "lightning") else 65536.0)
    assert list(pipeline.inspect(path).checkpoint.weights) == ["raw", "ema"]


@pytest.mark.parametrize(
    ("extras", "start"), [({"arch": "net"}, 5), ({"arch": "net", "version": 2}, 6), ({"epoch": "best"}, None)]
)
def test_older_timm_stored_the_next_epoch(extras, start, tmp_path):
    torch.save({"state_dict": network().state_dict(), "epoch": 5} | extras, tmp_path / "c.pth")
    assert pipeline.load_checkpoint(network(), tmp_path / "c.pth") == (None, None, start)


@pytest.mark.parametrize(
    ("content", "absent"),
    [
        (network().state_dict(), "ema"),
        (AveragedModel(network()).state_dict(), "raw"),
        ({"model": network().state_dict(), "model_ema": None}, "ema"),
    ],
)
def test_weights_that_are_not_there_are_an_error(content, absent, tmp_path):
    torch.save(content, tmp_path / "c.pth")
    pipeline.load_checkpoint(network(), tmp_path / "c.pth", {"ema": "raw", "raw": "ema"}[absent])
    with pytest.raises(pipeline.InputError, match=f"holds no {absent} weights"):
        pipeline.load_checkpoint(network(), tmp_path / "c.pth", absent)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: state.pop("norm.bias"), "lacks 1 of"),
        (lambda state: state.update(extra=torch.ones(1)), "no place for 1"),
        (
            lambda state: state.update({"layers.0.blocks.0.attn.relative_position_bias_table": torch.ones(25, 1)}),
            r"is \(25, 1\)",
        ),
    ],
)
def test_loading_is_strict_and_a_failure_leaves_the_model_alone(change, cause, micro_model, tmp_path):
    state, model = dict(micro_model.state_dict()), micro.randomised(micro.NAME, seed=3)
    change(state)
    torch.save(state, tmp_path / "c.pth")
    with pytest.raises(pipeline.InputError, match=cause):
        pipeline.load_checkpoint(model, tmp_path / "c.pth")
    assert not torch.equal(model.norm.weight, micro_model.norm.weight)


@pytest.mark.parametrize(
    ("beside", "counter", "raw"),
    [({}, {}, "state_dict"), ({"meta": {}}, {}, "ema_state_dict"), ({}, {"steps": torch.tensor(1)}, "ema_state_dict")],
)
def test_only_mmengine_keeps_the_raw_weights_under_the_emas_name(beside, counter, raw, tmp_path):
    states = {"state_dict": {"w": torch.ones(1)}, "ema_state_dict": {"w": torch.zeros(1)} | counter}
    torch.save(states | beside, tmp_path / "c.pth")
    weights = checkpoint.read(tmp_path / "c.pth").weights
    assert (weights["raw"], weights["ema"]) == ({"w": states[raw]["w"]}, {"w": 1 - states[raw]["w"]})


class Trap:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("saving", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}])
@pytest.mark.parametrize("trap", ["system", "exec", "open", "loads"])
def test_a_booby_trapped_pickle_runs_nothing(trap, saving, command):
    code = "open('ran', 'w')"
    calls = {
        "system": (os.system, ("touch ran",)),
        "exec": (exec, (code,)),
        "open": (open, ("ran", "w")),
        "loads": (pickle.loads, (pickle.dumps(Trap(exec, (code,))),)),
    }
    torch.save({"model": network().state_dict(), "args": Trap(*calls[trap])}, "c.pth", **saving)
    status = command("inspect", "c.pth").status
    assert (status, Path("ran").exists()) == (2 if trap == "system" or "pickle_protocol" in saving else 0, False)


@pytest.mark.parametrize(("name", "cause"), [("whole", "no state dict"), ("cut", "damaged"), ("empty", "damaged")])
def test_a_file_without_usable_weights(name, cause, command):
    torch.save(network() if name == "whole" else network().state_dict(), "c.pth")
    Path("c.pth").write_bytes(Path("c.pth").read_bytes()[: {"whole": None, "cut": 900, "empty": 0}[name]])
    run = command("inspect", "c.pth")
    assert run.status == 2
    assert cause in run.json["error"]["cause"]


PEAK = """
import pathlib, re, torch, pipeline.api, pipeline.training.checkpoint
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
before = peak()
print(pipeline.inspect("c.pth").checkpoint.weights["raw"].values, peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_inspecting_reads_no_tensor(tmp_path):
    torch.save({"model": {"w": torch.ones(25_000_000)}, "optimizer": {"m": torch.ones(50_000_000)}}, tmp_path / "c.pth")
    values, kibibytes = map(int, outside.python("-c", PEAK, cwd=tmp_path).stdout.split())
    assert (values, kibibytes < 30_000) == (25_000_000, True)
    assert checkpoint.read(tmp_path / "c.pth").layout.name == "deit"


@pytest.mark.parametrize("names", [["a.pth"], ["a.pth", "b.pth"], ["a.pth", "model_best.pth"]])
def test_choosing_opens_each_checkpoint_once_and_keeps_no_tensor(names, tmp_path, monkeypatch):
    paths = [tmp_path / name for name in names]
    for epoch, path in enumerate(paths):
        torch.save({"state_dict": {"w": torch.ones(2)}, "epoch": epoch}, path)
    opened, tensors, read = [], [], checkpoint.read

    def counting_read(path):
        saved = read(path)
        opened.append(path)
        tensors.append(weakref.ref(saved.tensors("raw")["w"]))
        return saved

    monkeypatch.setattr(checkpoint, "read", counting_read)
    chooser = Chooser(Run(tmp_path), paths)
    assert chooser.pick(None).path == paths[-1]
    gc.collect()
    assert opened == paths
    assert all(tensor() is None for tensor in tensors)

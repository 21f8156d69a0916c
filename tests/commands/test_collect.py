import argparse
import json
import shutil
from pathlib import Path

import pytest
import torch

import pipeline
from pipeline.core.files import sha256_of
from tests.support import logs, micro


def state(value):
    return {"w": torch.full((2,), float(value))}


def snapshot(folder):
    return {path: (sha256_of(path), path.stat().st_mtime_ns) for path in Path(folder).rglob("*") if path.is_file()}


def held(folder):
    """Each stripped file's entries, with the value of each state dict."""
    contents = {path.name: torch.load(path) for path in Path(folder).glob("*.pth")}
    return {name: {key: v["w"][0].item() if "w" in v else v for key, v in c.items()} for name, c in contents.items()}


@pytest.fixture
def collect(command):
    """On a VMamba run whose raw weights of epoch N hold N, and whose EMA holds -N."""
    Path("run").mkdir()
    Path("run/log_rank0.txt").write_text(logs.vmamba())
    Path("run/config.json").write_text("MODEL:\n  TYPE: vssm\n")
    for epoch in range(4):
        content = {"model": state(epoch), "model_ema": state(-epoch), "optimizer": state(9), "epoch": epoch}
        torch.save(content | {"config": argparse.Namespace()}, f"run/ckpt_epoch_{epoch}.pth")
    return lambda *args, source="run", out="kept": command("collect", source, "--out", out, *args)


def test_the_best_raw_best_ema_and_last_are_stripped_and_the_run_stays(collect):
    before = snapshot("run")
    assert collect().json["notes"] == []
    assert held("kept") == {
        "best_raw_epoch_2.pth": {"model": 2},
        "best_ema_epoch_3.pth": {"model": -3},
        "last_epoch_3.pth": {"model": 3, "model_ema": -3},
    }
    assert Path("kept/log_rank0.txt").read_text() == logs.vmamba()
    assert (Path("kept/config.json").is_file(), snapshot("run")) == (True, before)
    assert list(pipeline.inspect("kept/best_ema_epoch_3.pth").checkpoint.weights) == ["ema"]
    assert {saved.name: saved.best_of for saved in pipeline.inspect("kept").checkpoints}["best_raw_epoch_2.pth"] == [
        "raw"
    ]


def test_a_lightning_run_keeps_its_class_names_and_the_metric_that_it_went_by(command):
    Path("run/checkpoints").mkdir(parents=True)
    Path("run/metrics.csv").write_text("epoch,step,val_acc,val_f1\n0,9,0.9,0.5\n1,19,0.8,0.7\n2,29,0.7,0.6\n")
    recorded = {
        "pytorch-lightning_version": "2.5.0",
        "callbacks": {
            "ModelCheckpoint": {"monitor": "val_f1", "best_model_path": "", "best_model_score": torch.ones(())}
        },
        "class_to_idx": {"bee": 1, "ant": 0},
    }
    for epoch in range(3):
        content = {"state_dict": state(epoch), "epoch": epoch, "global_step": 10 * epoch + 10} | recorded
        torch.save(content, f"run/checkpoints/epoch={epoch}-step={10 * epoch + 10}.ckpt")

    assert command("collect", "run", "--out", "kept").status == 0
    assert torch.load("kept/best_raw_epoch_1.pth")["class_to_idx"] == recorded["class_to_idx"]
    assert [saved.step for saved in pipeline.inspect("kept").checkpoints if saved.best_of] == [1]
    assert command("collect", "run", "--out", "by-accuracy", "--metric", "val_acc").status == 0
    assert Path("by-accuracy/best_raw_epoch_0.pth").is_file()


@pytest.mark.parametrize("name", ["run", "inspect", "collect"])
@pytest.mark.parametrize("folder", ["lightning_logs", "lightning_logs/version_0/checkpoints"])
def test_the_folders_around_a_lightning_run_lead_to_it(name, folder, command):
    Path("lightning_logs/version_0/checkpoints").mkdir(parents=True)
    Path("lightning_logs/version_0/metrics.csv").write_text("epoch,step,val_acc\n0,9,0.9\n")
    torch.save({"state_dict": state(0), "epoch": 0}, "lightning_logs/version_0/checkpoints/epoch=0-step=10.ckpt")
    run = command(name, folder, *{"run": ["--dry-run"], "collect": ["--out", "kept"]}.get(name, []))
    assert (run.status, "".join(run.stderr.split()).endswith("lightning_logs/version_0.")) == (2, True)


def test_a_best_epoch_that_was_not_saved_is_not_credited_to_another(collect):
    Path("run/ckpt_epoch_2.pth").unlink()
    run = collect()
    best = next(file for file in run.json["files"] if file["role"] == "best_raw")
    assert (best["step"], best["score"], held("kept")[best["name"]]) == (3, 58.25, {"model": 3})
    assert "2 with top1 63.875, has no checkpoint. The best saved one is 3, with 58.25" in run.json["notes"][0]


def test_nothing_is_overwritten_without_update(collect):
    assert (collect("--dry-run").status, Path("kept").exists()) == (0, False)
    collect()
    assert {file["action"] for file in collect().json["files"]} == {"unchanged"}
    Path("run/log_rank0.txt").write_text(logs.vmamba().replace("41.500", "99.000"))
    before = snapshot("kept")
    assert ([collect().status, collect("--update", "--dry-run").status], snapshot("kept")) == ([2, 0], before)
    assert collect("--update").status == 0
    assert held("kept")["best_raw_epoch_1.pth"] == {"model": 1}
    assert sorted(path.name for path in Path().iterdir()) == ["kept", "run"]


def test_logs_only_whole_and_a_single_checkpoint(collect):
    assert [file["role"] for file in collect("--logs-only").json["files"]] == ["config", "log"]
    collect("--whole", "--weights", "raw")
    assert sha256_of(Path("kept/best_raw_epoch_2.pth")) == sha256_of(Path("run/ckpt_epoch_2.pth"))
    collect("--weights", "ema", source="run/ckpt_epoch_1.pth", out="one")
    assert held("one") == {"ckpt_epoch_1_ema.pth": {"model": -1}}
    assert collect(out="run/kept").status == 2


@pytest.mark.parametrize("ema", [False, True])
def test_a_detection_run_that_was_resumed_keeps_its_meta(ema, command):
    lines = logs.mmengine("coco/bbox_mAP", 0.01).splitlines(keepends=True)
    for stamp, part in (("20250301_090000", lines[:6]), ("20250301_100000", lines[6:])):
        Path("det", stamp).mkdir(parents=True)
        Path("det", stamp, f"{stamp}.log").write_text("".join(part))
    Path("det/retinanet.py").write_text("model = dict()\n")
    for epoch in (1, 3, 4):
        both = {
            "state_dict": state(-epoch),
            "ema_state_dict": {"steps": torch.tensor(1), "module.w": state(epoch)["w"]},
        }
        content = {"meta": {"epoch": epoch}, "optimizer": state(9)} | (both if ema else {"state_dict": state(epoch)})
        torch.save(content, f"det/epoch_{epoch}.pth")
    run = command("collect", "det", "--out", "kept")
    name = f"best_{'ema' if ema else 'raw'}_epoch_3.pth"
    assert held("kept")[name] == {"meta": {"epoch": 3}, "state_dict": -3 if ema else 3}
    assert [file["role"] for file in run.json["files"]] == ["config", "log", "log", name[:8], "last"]
    assert run.json["files"][3]["score"] == 63.875


def net(seed):
    return micro.randomised(micro.NAME, seed, num_classes=2).state_dict()


def save_run(writer):
    """Write a run whose settings are in its checkpoints alone, and whose best weights are not its last."""
    Path("run").mkdir()
    args = argparse.Namespace(model=micro.BARE, input_size=64, eval_crop_ratio=0.8, imagenet_default_mean_and_std=False)
    contents = {
        "deit": lambda seed: {"model": net(seed), "model_ema": net(seed + 9), "epoch": seed, "args": args},
        "timm": lambda seed: {"state_dict": net(seed), "state_dict_ema": net(seed + 9), "epoch": seed, "args": args},
        "without steps": lambda seed: {"state_dict": net(seed), "arch": micro.BARE},
        "lightning": lambda seed: {
            "state_dict": net(seed),
            "epoch": seed,
            "pytorch-lightning_version": "2.6",
            "hyper_parameters": {"model_name": micro.BARE, "mean": [0.1, 0.2, 0.3]},
        },
        "mmengine": lambda seed: {
            "state_dict": net(seed),
            "arch": micro.BARE,
            "meta": {"epoch": seed, "dataset_meta": {"classes": ["oak", "elm"]}, "cfg": "mean=[10, 20, 30]"},
        },
    }
    for name, seed in (("model_best.pth.tar", 1), ("checkpoint.pth", 2)):
        torch.save(contents[writer](seed), f"run/{name}")


def released(cli, source):
    run = cli(source, "--skip", "evaluate")
    assert run.status == 0, run.stderr
    names = ("config.json", "preprocessor_config.json", "model.safetensors")
    return [sha256_of(Path(run.json["folder"], name)) for name in names]


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("writer", ["deit", "timm", "without steps", "lightning", "mmengine"])
def test_the_collected_folder_gives_the_runs_release(writer, whole, cli):
    save_run(writer)
    pipeline.collect("run", "kept", whole=whole)
    assert released(cli, "kept") == released(cli, "run") != released(cli, "run/checkpoint.pth")


def test_a_single_checkpoint_takes_the_settings_beside_it_along(cli):
    save_run("without steps")
    Path("run/args.yaml").write_text("crop_pct: 0.5")
    pipeline.collect("run/checkpoint.pth", "kept")
    assert released(cli, "kept") == released(cli, "run/checkpoint.pth")


def test_a_trainers_final_model_stays_a_model(cli, micro_release):
    shutil.copytree(micro_release, "run", ignore=shutil.ignore_patterns("README.md", "release.json"))
    history = [{"step": 5, "epoch": 1, "loss": 0.5}, {"step": 5, "epoch": 1, "eval_accuracy": 0.5}]
    Path("run/trainer_state.json").write_text(json.dumps({"global_step": 5, "log_history": history}))
    pipeline.collect("run", "kept")
    assert released(cli, "kept") == released(cli, "run")


def test_a_trainers_best_checkpoint_keeps_its_config_and_the_runs_processor(cli, micro_release, other_release):
    history = [{"step": step, "epoch": step, "eval_accuracy": score} for step, score in ((1, 0.9), (2, 0.5))]
    for step, release in ((1, micro_release), (2, other_release)):
        folder = shutil.copytree(release, Path(f"run/checkpoint-{step}"), ignore=shutil.ignore_patterns("[!cm]*"))
        (folder / "trainer_state.json").write_text(json.dumps({"global_step": step, "log_history": history[:step]}))
    shutil.copy(micro_release / "preprocessor_config.json", "run")
    pipeline.collect("run", "kept")
    assert released(cli, "kept") == released(cli, "run") == released(cli, micro_release)

import json
import re

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from pipeline.sources import hyperparameters
from pipeline.training import checkpoint
from pipeline.training.run_folder import Run

SWIN = {"MODEL": {"DROP_PATH_RATE": 0.2}, "TRAIN": {"EPOCHS": 30, "BASE_LR": 0.001, "OPTIMIZER": {"NAME": "adamw"}}}
OPENMMLAB = "optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.1))\ntrain_cfg = dict(max_epochs=90)\nwork_dir='/a'"


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (
            {"args": {"lr": 0.05, "lr_base": 0.1, "mixup": 0.0, "aa": "rand-m9-mstd0.5", "seed": 0}},
            {"Learning rate": "0.05", "Augmentation": "rand-m9-mstd0.5", "Seed": "0"},
        ),
        ({"config": SWIN}, {"Epochs": "30", "Optimiser": "adamw", "Learning rate": "0.001", "Stochastic depth": "0.2"}),
        ({"meta": {"cfg": OPENMMLAB}}, {"Epochs": "90", "Optimiser": "SGD", "Learning rate": "0.1"}),
        ({"hyper_parameters": {"cfg": {"learning_rate": "1e-3"}}}, {"Learning rate": "0.001"}),
        ({}, {}),
    ],
)
def test_each_scripts_settings(saved, expected, tmp_path):
    torch.save({"state_dict": {"w": torch.ones(2, 2)}, **saved}, tmp_path / "a.pth")
    assert hyperparameters.of_checkpoint(checkpoint.read(tmp_path / "a.pth"), Run(tmp_path), None) == expected


def test_the_trainers_own_file_and_an_adapters_settings(tmp_path):
    settings = {"learning_rate": 2e-4, "max_steps": 50, "optim": "adafactor", "lr_scheduler_type": "cosine"}
    arguments = transformers.TrainingArguments(tmp_path, hub_token="hf_secret", use_cpu=True, **settings)
    torch.save(arguments, tmp_path / "training_args.bin")
    (tmp_path / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 4, "lora_alpha": 16}))
    found = hyperparameters.beside(tmp_path / "adapter_model.safetensors", is_download=False)
    wanted = {"Learning rate": "0.0002", "Steps": "50", "Optimiser": "adafactor", "Schedule": "cosine"}
    assert found.items() >= (wanted | {"LoRA rank": "4", "LoRA alpha": "16"}).items()
    assert ("Epochs" in found, "secret" in str(found)) == (False, False)

    (tmp_path / "training_args.bin").write_bytes(b"damaged")
    assert hyperparameters.beside(tmp_path / "model.safetensors", is_download=False) == {}


KEYS = st.sampled_from(["lr", "opt", "optimizer", "name", "seed", "sched", "aa", "user", "output", "token", "epochs"])
PRIVATE = st.sampled_from(["/home/jo/a", "C:\\jo", "~/jo", "jo/run", "hf_" + "jo" * 17, "jo@example.org", "hf_jo"])


@given(
    st.recursive(PRIVATE | st.floats() | st.integers(), lambda inner: st.dictionaries(KEYS, inner) | st.lists(inner))
)
def test_no_path_address_or_token_passes_under_any_key(value):
    settings = (value if isinstance(value, dict) else {"opt": value}) | {"user": "jo", "experiment": "jo"}
    assert all(re.fullmatch("[0-9.e+-]+", shown) for shown in hyperparameters.pick(settings).values())

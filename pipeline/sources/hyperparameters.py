"""Pick the hyperparameters that a card shows from a run's settings.

Those also hold paths, user names and tokens, so only known settings are taken, and only numbers or single words.
"""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.core.errors import InputError
from pipeline.sources import adapters
from pipeline.sources.recorded import arguments, belonging, openmmlab_config
from pipeline.sources.records import Hyperparameters
from pipeline.training import unpickling
from pipeline.training.checkpoint import Checkpoint
from pipeline.training.run_folder import Run

# Each title, and the names that training scripts have for it. The first one that is set counts.
_NAMES = {
    "Epochs": "epochs num_train_epochs max_epochs num_epochs n_epochs train.epochs train_cfg.max_epochs "
    "runner.max_epochs trainer.max_epochs",
    "Steps": "max_steps max_iters train_cfg.max_iters",
    "Batch size": "batch_size per_device_train_batch_size train_batch_size train_dataloader.batch_size "
    "data.batch_size data.samples_per_gpu",
    "Gradient accumulation": "grad_accum_steps gradient_accumulation_steps update_freq train.accumulation_steps",
    "Optimiser": "opt optim optimizer optimizer.name optimizer.type train.optimizer.name optim_wrapper.optimizer.type",
    "Learning rate": "lr learning_rate base_lr optimizer.lr optim.lr train.base_lr optim_wrapper.optimizer.lr",
    "Base learning rate, before scaling by batch size": "blr lr_base",
    "Schedule": "sched lr_scheduler lr_scheduler_type scheduler train.lr_scheduler.name lr_config.policy",
    "Warm-up epochs": "warmup_epochs lr_warmup_epochs train.warmup_epochs",
    "Warm-up steps": "warmup_steps",
    "Weight decay": "weight_decay wd optimizer.weight_decay optim.weight_decay train.weight_decay "
    "optim_wrapper.optimizer.weight_decay",
    "Layer-wise decay": "layer_decay",
    "Gradient clipping": "clip_grad clip_grad_norm max_grad_norm train.clip_grad",
    "Label smoothing": "smoothing label_smoothing label_smoothing_factor model.label_smoothing",
    "Augmentation": "aa auto_augment aug.auto_augment",
    "Mixup": "mixup mixup_alpha aug.mixup",
    "CutMix": "cutmix cutmix_alpha aug.cutmix",
    "Random erasing": "reprob random_erase aug.reprob",
    "Dropout": "drop dropout drop_rate model.drop_rate",
    "Stochastic depth": "drop_path drop_path_rate model.drop_path_rate",
    "LoRA rank": "lora.r",
    "LoRA alpha": "lora.lora_alpha",
    "LoRA dropout": "lora.lora_dropout",
    "Seed": "seed randomness.seed",
}
_WORDS = ("Optimiser", "Schedule", "Augmentation")  # All others are numbers.
_WORD = re.compile(r"(?!hf_)[A-Za-z][A-Za-z0-9_.-]{0,29}")


def of_checkpoint(saved: Checkpoint, run: Run, arch: str | None) -> Hyperparameters:
    """Return what a checkpoint and the settings files that belong to it record."""
    settings, meta = belonging.settings_of(saved, run, arch)[0], saved.field("meta") or {}
    if isinstance(config := meta.get("cfg") or meta.get("config"), str):
        settings = openmmlab_config.parse(config) | settings
    return pick(settings | arguments.flattened(settings))


def beside(weights: Path, *, is_download: bool) -> Hyperparameters:
    """Return what Transformers' `Trainer` and peft saved beside their weights."""
    settings: dict[str, Any] = {}
    # What lies beside a download depends on what else was fetched, and the card must not.
    if not is_download and (path := weights.with_name("training_args.bin")).is_file():
        with suppress(InputError):  # A release needs nothing of this file.
            state = getattr(unpickling.load(path), "state", None)
            # An enum, such as the optimiser's, was pickled as a call with its value.
            for key, value in state.items() if isinstance(state, dict) else ():
                settings[key] = value.args[0] if getattr(value, "args", None) else value
    if weights.name in adapters.WEIGHTS:
        settings["lora"] = adapters.settings_of(weights.parent)
    return pick(settings)


def pick(settings: Mapping[Any, Any]) -> Hyperparameters:
    """Return the known hyperparameters among these settings, without those that are switched off."""
    found = {}
    for title, names in _NAMES.items():
        shown = (_as_text(title, _look_up(settings, name)) for name in names.split())
        if value := next(filter(None, shown), None):
            found[title] = value
    if "Learning rate" in found:
        found.pop("Base learning rate, before scaling by batch size", None)
    if "Steps" in found and "num_train_epochs" in settings:  # The `Trainer` then ignores its number of epochs.
        found.pop("Epochs", None)
    return found


def _look_up(settings: Any, dotted: str) -> Any:
    """Return the value at a dotted name. Swin's config has its keys in upper case."""
    for key in dotted.split("."):
        settings = settings.get(key, settings.get(key.upper())) if isinstance(settings, Mapping) else None
    return settings


def _as_text(title: str, value: Any) -> str | None:
    """Return a value as the card shows it, or None if it is off, or is not what this hyperparameter should be."""
    if title in _WORDS:
        return value if isinstance(value, str) and _WORD.fullmatch(value) and value.lower() != "none" else None
    if isinstance(value, str) and re.fullmatch(r"[0-9]e-[0-9]{1,2}", value):  # YAML reads 1e-3 as text.
        value = float(value)
    if type(value) is int and (0 < value < 2**64 or (title, value) == ("Seed", 0)):
        return str(value)
    return f"{value:g}" if type(value) is float and 0 < value < math.inf else None

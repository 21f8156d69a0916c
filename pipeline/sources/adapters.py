"""Finds the files of a LoRA adapter, and the model that it was trained on. This imports no torch."""

import json
from pathlib import Path
from typing import Any

from pipeline.core.errors import InputError, UnknownRepoError
from pipeline.core.filenames import CONFIG
from pipeline.core.files import File
from pipeline.core.library_errors import explained
from pipeline.hub import download
from pipeline.models.records import ModelFiles
from pipeline.sources import fetching, trainer_model
from pipeline.sources.records import Origin

SETTINGS = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
BESIDE = (SETTINGS, CONFIG, *trainer_model.PROCESSOR_FILES)
# peft can repeat these. The others change the base's weights by chance or by the training data, and save no trace.
_REPEATABLE_STARTS = (True, False, "gaussian", "eva", "orthogonal", "olora", "pissa")


def folders_in(path: Path) -> list[Path]:
    """Return the folders of the adapters that a file, an adapter's folder or a run stands for."""
    if not path.is_dir():
        return [path.parent] if path.name in WEIGHTS else []
    places = [path, *sorted(path.glob("checkpoint-*"))]
    return [place for place in places if (place / SETTINGS).is_file() and any((place / n).is_file() for n in WEIGHTS)]


def weights_in_repo(repo: str, commit: str) -> str | None:
    """Return the name of the adapter's weights, if the repo holds an adapter and no whole model."""
    names = download.list_files(repo, commit)
    if SETTINGS not in names or any(name.startswith(("model.safetensors", "pytorch_model.bin")) for name in names):
        return None
    return next((name for name in WEIGHTS if name in names), None)


def download_settings(origin: Origin, weights: Path) -> None:
    """Bring the files that lie beside an adapter's weights on the Hub to the same place here."""
    if origin.repo and origin.revision:
        within = weights.parts[weights.parts.index(origin.revision) + 1 : -1]
        wanted = {"/".join([*within, name]) for name in BESIDE}
        for name in wanted.intersection(download.list_files(origin.repo, origin.revision)):
            download.file_if_present(origin.repo, origin.revision, name)


def settings_of(folder: Path) -> dict[str, Any]:
    """Return the adapter's config, unless it is one that cannot be merged, or that would import code."""
    with explained(f"The adapter's {SETTINGS} cannot be read", "Give the folder that peft saved."):
        settings = dict(json.loads((folder / SETTINGS).read_bytes()))
    refused = {
        "peft_type": settings.get("peft_type") != "LORA",
        "init_lora_weights": settings.get("init_lora_weights", True) not in _REPEATABLE_STARTS,
        "megatron_config": settings.get("megatron_config"),
        "layer_replication": settings.get("layer_replication"),
    }
    if key := next((key for key, is_refused in refused.items() if is_refused), None):
        raise InputError(
            f"hubship merges no adapter whose {key} is {settings.get(key)!r:.60}.",
            "Call `merge_and_unload()` on the trained model, and release what its `save_pretrained` writes.",
        )
    return settings


def base_of(folder: Path, *, is_download: bool) -> Origin:
    """Return the adapter's base, pinned. A downloaded adapter may not name a folder of this machine."""
    settings = settings_of(folder)
    name = str(settings.get("base_model_name_or_path") or "")
    # A relative path started where the script ran, which is usually here or not far above the adapter.
    for start in [Path(), *folder.parents[:3]] if name and not is_download else []:
        if (base := start / name).joinpath(CONFIG).is_file():
            if (base / SETTINGS).exists():  # Transformers would load that adapter too.
                raise InputError(f"The adapter's base {name} holds an adapter itself.", "Keep the two apart.")
            needed = fetching.needed_files(name, (path.name for path in base.iterdir()))
            local = ModelFiles(folder=base.absolute(), files={n: File.at(base.absolute() / n) for n in needed})
            return Origin(id=base.resolve().name, local=local)
    missing = InputError(
        f"The adapter's base model {name!r} is neither a folder that it may use nor a repo that the Hub shows.",
        f"Correct base_model_name_or_path in a local {SETTINGS}, and set HF_TOKEN for a private repo.",
    )
    if not (download.is_repo_id(name) if is_download else download.may_be_repo(name)):
        raise missing
    try:
        return Origin(id=name, repo=name, revision=download.pin(name, settings.get("revision")))
    except UnknownRepoError:
        raise missing from None

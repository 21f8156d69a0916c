"""Merges a LoRA adapter into its base, and proves the result against the adapter as peft runs it."""

import copy
import hashlib
import shutil
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from pipeline.core.errors import InputError
from pipeline.core.filenames import CONFIG, PROCESSOR, WEIGHTS
from pipeline.core.library_errors import explained
from pipeline.formats.tensors import save_safetensors
from pipeline.models import description, folders, labels, outputs, pretrained, processor, timm_writer
from pipeline.models.records import ModelFiles
from pipeline.recipe import Configure
from pipeline.recipe.values import PREPROCESSING
from pipeline.sources import adapters, fetching, lora_names, trainer_model
from pipeline.sources.records import Assumption, Imported, Origin

_CLASSIFIER = "AutoModelForImageClassification"
_ODD_SIZE = 7919  # No layer has this many outputs, so it marks those of the head.


def write(work: Path, weights: Path, run: Path, settings: Configure, *, is_download: bool) -> Imported:
    """Write the base with the adapter at `weights` merged into it as a model folder into `work`."""
    base = adapters.base_of(weights.parent, is_download=is_download)
    with (
        tempfile.TemporaryDirectory(dir=work.parent) as scratch,
        explained(f"The adapter cannot be merged into {base.id}", "Check its base_model_name_or_path."),
        warnings.catch_warnings(action="ignore"),  # peft only warns of what is an error here.
    ):
        files = fetching.files(base, work)
        tensors = peft.load_peft_weights(str(weights.parent), device="cpu")
        model, notes = _load_base(_alone(files, Path(scratch, "base")), weights.parent, tensors)
        unmerged = _with_adapter(model, adapters.settings_of(weights.parent), tensors, Path(scratch))
        merged = copy.deepcopy(unmerged).merge_and_unload()
        if lacking := [key for key, tensor in merged.state_dict().items() if tensor.isnan().any()]:
            raise InputError(
                f"Neither the adapter nor {base.id} has values for {lacking[0]}.",
                "A layer that the base lacks is saved only if `modules_to_save` names it. Train with that.",
            )
        pretrained.save(merged, whole := Path(scratch, "merged"))
        own = trainer_model.saved_processor(weights.parent, run)
        if saved := own or trainer_model.saved_processor(files.folder):
            timm_writer.write_json(whole / PROCESSOR, saved)
        imported = trainer_model.write(work, whole / WEIGHTS, whole, settings)
        description.describe("The merged model", imported.model, Configure())  # It names a setting that cannot run.
        outputs.require_same(imported.model, unmerged, "the unmerged adapter")
        if not (own or imported.assumptions):
            imported = _with_assumed_preprocessing(imported, settings)
    if any(key.endswith("running_mean") for key in merged.state_dict()):
        notes.append("Batch norms that the adapter did not save have the base's statistics, as they have in peft.")
    merging = f"The LoRA adapter's {len(tensors):,} tensors were merged into {_pinned_name(base, files)}."
    return imported._replace(notes=(merging, *notes, *imported.notes), base_model=base.repo)


def _alone(files: ModelFiles, folder: Path) -> ModelFiles:
    """Return the model in a folder of its own, since Transformers would load an adapter that lies beside it."""
    folder.mkdir()
    for name, file in files.files.items():
        shutil.copyfile(file.path, folder / name)
    return files.model_copy(update={"folder": folder})


def _load_base(files: ModelFiles, adapter: Path, tensors: dict[str, torch.Tensor]) -> tuple[Any, list[str]]:
    """Load the base with a head of the adapter's size. What its files lack is NaN, so that it cannot go unnoticed."""
    own_config = next(iter(trainer_model.saved_beside(adapter, CONFIG)), None)
    if own_config:  # The script saved the config that it trained with, which has the names.
        shutil.copyfile(own_config, files.folder / CONFIG)
    folder = folders.of(files)
    config, notes = pretrained.config(files.folder), []
    classes = _head_size(config, tensors)
    if not classes or folder.format == "timm":
        folder.require_safe()  # A new head may sit on CLIP's image tower, whose whole folder this would refuse.
    elif folder.config.get("quantization_config"):
        raise InputError("The adapter's base is quantised.", "Name the unquantised one as its base.")
    # A retrained head may have other classes than the base's, even if it has as many.
    if classes and not (own_config and classes == config.num_labels):
        config.problem_type = None
        config.id2label = dict(enumerate(labels.placeholders(classes)))
        config.label2id = {name: index for index, name in config.id2label.items()}
        if folder.format == "timm":
            config.label_names = labels.placeholders(classes)
    elif folder.outputs and not classes:
        notes.append("The adapter holds no head, so the head and its names are the base's.")
    trained_as = str(adapters.settings_of(adapter).get("auto_mapping"))
    auto_class = _CLASSIFIER if classes or folder.outputs or "ForImageClassification" in trained_as else "AutoModel"
    model, report = pretrained.model_and_report(
        files.folder, auto_class, config=config, dtype=torch.float32, ignore_mismatched_sizes=True
    )
    state = model.state_dict()
    for key in (*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])):
        if state[key].is_floating_point():
            state[key].fill_(torch.nan)
    return model, notes


def _head_size(config: Any, tensors: dict[str, torch.Tensor]) -> int | None:
    """Return the number of outputs of the head that the adapter holds, if it holds one."""
    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        return None
    marked = copy.deepcopy(config)
    marked.num_labels = _ODD_SIZE
    with torch.device("meta"):
        skeleton = getattr(transformers, _CLASSIFIER).from_config(marked, trust_remote_code=False)
    keys = [lora_names.PREFIX + key for key, t in skeleton.state_dict().items() if t.shape[:1] == (_ODD_SIZE,)]
    return next((len(tensors[key]) for key in keys if key in tensors), None)


def _with_adapter(model: Any, settings: dict[str, Any], tensors: dict[str, torch.Tensor], scratch: Path) -> Any:
    """Return the model with the adapter beside its layers, as peft loads it."""
    settings, renamed = lora_names.updated(model, settings, tensors)
    timm_writer.write_json(scratch / adapters.SETTINGS, settings)
    save_safetensors(scratch / adapters.WEIGHTS[0], renamed)
    unmerged = peft.PeftModel.from_pretrained(model, str(scratch), torch_device="cpu").eval()
    _require_all_loaded(tensors, unmerged)
    return unmerged


def _require_all_loaded(tensors: dict[str, torch.Tensor], model: Any) -> None:
    """Raise unless the model's adapter has exactly these tensors. Their values decide, since peft renames keys."""
    loaded = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    saved, held = ({key: _digest(tensor) for key, tensor in state.items()} for state in (tensors, loaded))
    for ours, theirs, problem in (
        (saved, held, "has no place for the adapter's"),
        (held, saved, "finds no values for"),
    ):
        if surplus := Counter(ours.values()) - Counter(theirs.values()):
            raise InputError(
                f"peft {problem} {next(key for key, digest in ours.items() if digest in surplus)}.",
                "Check the adapter's base and `target_modules`, or merge it with the libraries that trained it.",
            )


def _digest(tensor: torch.Tensor) -> bytes:
    return hashlib.sha256(tensor.detach().float().contiguous().numpy().tobytes()).digest()


def _with_assumed_preprocessing(imported: Imported, settings: Configure) -> Imported:
    """Return the model with its base's preprocessing as assumptions, since nothing says that the training used it."""
    cfg = processor.for_timm(folders.of(imported.model).preprocessing_settings())
    assumed = [key for key in PREPROCESSING if key not in settings.preprocessing()]
    note = f"No image processor was saved with the adapter, so its {', '.join(assumed)} come from the base."
    notes = (*imported.notes, note) if assumed else imported.notes
    return Imported(imported.model, notes, Assumption.of_preprocessing(cfg, assumed))


def _pinned_name(base: Origin, files: ModelFiles) -> str:
    if base.repo:
        return f"{base.repo} at commit {base.revision}"
    return f"a local model whose weights have the SHA-256 {list(files.files.values())[-1].sha256}"

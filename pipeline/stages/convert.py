"""Write the weights under the names of the release's format, into a folder that `from_pretrained` can load."""

import shutil
from pathlib import Path

from pipeline.core.errors import CheckError
from pipeline.core.filenames import CONFIG, PROCESSOR, WEIGHTS
from pipeline.core.files import File
from pipeline.models import families, loading, timm_folder
from pipeline.models.families import rules
from pipeline.models.records import Configured, ModelFiles
from pipeline.sources.records import Fetched, ModelSource


def run(work: Path, source: ModelSource, fetch: Fetched, configure: Configured) -> ModelFiles:
    # Written directly: Transformers 5 has other names in memory, which version 4 would silently leave random.
    timm_folder.write_weights(work / WEIGHTS, _tensors(source, fetch.model))
    shutil.copyfile(configure.config.path, work / CONFIG)
    shutil.copyfile(configure.processor.path, work / PROCESSOR)
    files = {name: File.at(work / name) for name in (CONFIG, PROCESSOR, WEIGHTS)}
    return ModelFiles(folder=work, files=files, label_set=source.labels.label_set)


def _tensors(source: ModelSource, files: ModelFiles) -> rules.Tensors:
    if source.keeps_its_class:
        return {key: t.float() if t.is_floating_point() else t for key, t in loading.stored(files).items()}
    model = loading.in_timm(source, files)
    if source.format == "timm":
        return dict(model.state_dict())
    try:
        return families.to_transformers(families.known()[str(source.family)], model)
    except rules.RuleError as error:
        raise CheckError(
            f"The key rules do not fit {source.id}: {error}.",
            "Install the timm version in hubship's constraints.txt, and report this.",
        ) from error

"""Name the pretrained tags that a model could have been made from, when its weights are not those of its source."""

from contextlib import suppress

import timm

from pipeline.checks.subject import Subject
from pipeline.models import families, preprocessing
from pipeline.models.folders import TimmFolder
from pipeline.models.folders.timm_format import blueprint_of_tag


def candidates(subject: Subject) -> list[str]:
    """Return the architecture's other tags with a head of the model's size. Those that normalise alike come first.

    Only timm's registry is read, so none of them is confirmed.
    """
    model = subject.published
    in_timm = model if isinstance(model, TimmFolder) else subject.in_timm
    # The source's tags say nothing of a model that has another network.
    if not in_timm or (in_timm is not model and families.nearest(subject.reference) is not subject.family):
        return []
    architecture = in_timm.blueprint.architecture.partition(".")[0]
    tags = [tag for tag in timm.list_pretrained() if tag.partition(".")[0] == architecture]
    settings = {tag: blueprint_of_tag(tag).pretrained_cfg for tag in tags if tag != subject.source.model.timm_name}
    own = None
    with suppress(OSError, ValueError):  # The check of the processor reports one that cannot be read.
        own = preprocessing.read(model.preprocessing_settings())

    def normalises_otherwise(tag: str) -> bool:
        other = preprocessing.read(settings[tag])
        return not (own and other and (own.mean, own.std) == (other.mean, other.std))

    return sorted((tag for tag in settings if settings[tag]["num_classes"] == model.outputs), key=normalises_otherwise)

"""Whether a model can be scored on these photos at all."""

from collections.abc import Iterable

from pipeline.errors import InputError
from pipeline.evaluation import decoding, readers, subset
from pipeline.models import labels
from pipeline.records import Dataset, Sample


def check_folder(sample: Sample, label_set: str) -> None:
    """What can be known of local photos without decoding them."""
    assert sample.dataset.path
    photos = readers.open_dataset(sample.dataset).photos
    missing_classes(sample.dataset, photos, label_set)
    for photo in subset.balanced(photos, sample.size, sample.seed):
        decoding.check_header(photo.id, sample.dataset.path / photo.id)


def missing_classes(dataset: Dataset, photos: Iterable[subset.Photo], label_set: str) -> dict[str, str]:
    """A larger head may lack an ImageNet-1k class. Any other unknown class means that these are the wrong photos."""
    missing = {photo.synset for photo in photos} - labels.classes(label_set).keys()
    imagenet = labels.classes("imagenet-1k")
    if unknown := sorted(missing - imagenet.keys()):
        raise InputError(
            f"{len(unknown)} of the classes in {dataset.name} are not in the model's label set, {label_set}: "
            f"{', '.join(unknown[:5])}.",
            "Correct or remove these folders.",
        )
    return {synset: imagenet[synset] for synset in sorted(missing)}

from pathlib import Path
from types import SimpleNamespace

import pytest

from pipeline.core.cache import Cache
from pipeline.evaluation.photos import catalog, fitting, readers
from pipeline.evaluation.photos.records import Dataset
from pipeline.recipe import Evaluate
from pipeline.tasks.base import Labels


@pytest.fixture
def listed():
    """Locates a dataset for a model with the classes `names`, and lists it. `by_content` maps bytes to class names."""

    def call(where, names=(), *, independent=None, label_set=None, **settings):
        cache = Cache()
        dataset = catalog.locate(Evaluate(dataset=str(where), **settings), cache)
        head = Labels(outputs=len(names), names=names, independent=independent, label_set=label_set)
        dataset = fitting.for_model(dataset, head, cache)
        assert Dataset.model_validate_json(dataset.model_dump_json()) == dataset
        by_content, photos = {}, []
        if dataset.readings:
            parts = [(readers.loose_photos(dataset), dataset.class_names)]
        else:
            parts = [readers.index(dataset, file, surely_needed=True) for file in dataset.files]
        for part, class_names in parts:
            photos += part
            for photo, content in zip(part, readers.read(dataset, part), strict=True):
                assert isinstance(photo.label, tuple) == dataset.multi_label
                found = [class_names[label] if class_names else label for label in photo.labels]
                key = content.read_bytes() if isinstance(content, Path) else content
                by_content[key] = set(found) if dataset.multi_label else found[0]
        assert len(by_content) == len(photos)
        return SimpleNamespace(dataset=dataset, photos=photos, by_content=by_content)

    return call

"""What `evaluate` does, and leaves undone, before its first batch."""

import random

import timm

from pipeline.commands import head_start
from pipeline.core.cache import Cache
from pipeline.evaluation import sampling
from pipeline.evaluation.pixels import feed
from pipeline.models import preprocessing
from pipeline.models.folders.timm_format import blueprint_of_tag
from pipeline.recipe import load
from pipeline.sources import resolving, timm_results
from tests.support import outside

TAG = "resnet50.a1_in1k"


def test_the_guessed_resize_is_nearly_always_that_of_timms_registry():
    def is_right(tag):
        actual = preprocessing.from_timm(blueprint_of_tag(tag).pretrained_cfg)
        return timm_results.steps_of(tag).geometry == actual.geometry

    tags = random.Random(0).sample(sorted(timm_results._rows().keys() & set(timm.list_pretrained())), 100)
    assert is_right(TAG)
    assert sum(map(is_right, tags)) >= 80
    assert (timm_results.steps_of("resnet50"), timm_results.steps_of("nothing")) == (None, None)


def test_photos_are_decoded_ahead_only_while_a_name_has_to_be_looked_up(photo_folder, empty_cache, monkeypatch):
    started, start = [], feed.Feed.__enter__
    monkeypatch.setattr(feed.Feed, "__enter__", lambda self: started.append(self.steps.resize) or start(self))
    recipe, cache = load([], {"evaluate.dataset": str(photo_folder)}), Cache()
    for _ in range(2):
        with head_start.decoding_for(TAG, sampling.locate_dataset(recipe, cache), recipe, cache):
            resolving.identify_model(TAG, cache)
    assert started == [(235, 235)]


LEAN = """
import os, sys
del os.environ["ORT_DISABLE_TELEMETRY"]
from pipeline.evaluation import report
from pipeline.tasks.shared import accuracy
print(accuracy.TopK(keep_in_memory=True, cache_dir=".").compute(predictions=[[1, 2]], references=[2]))
print([name for name in ("transformers", "evaluate", "scipy.stats") if name in sys.modules])
print(os.environ["ORT_DISABLE_TELEMETRY"])
import evaluate
print(evaluate.config.__name__, callable(evaluate.evaluator))
"""


def test_scoring_imports_little_and_leaves_evaluate_whole_for_its_caller(tmp_path):
    printed = outside.python("-c", LEAN, cwd=tmp_path, ORT_DISABLE_TELEMETRY="").stdout.splitlines()
    assert printed == ["{'top1': [False], 'top5': [True]}", "[]", "1", "evaluate.config True"]

from collections import Counter

import pytest
import timm

import pipeline
from pipeline.models import description, families, timm_model
from pipeline.models.families.structure import NotRepresentableError
from tests.support import outside, variants


@pytest.fixture(scope="module")
def listed():
    return {tag.name: tag for tag in pipeline.list_models() if "micro" not in tag.name}


def test_every_tag_is_listed_and_enough_are_native(listed):
    assert set(listed) == {tag for tag in timm.list_pretrained() if "micro" not in tag}
    assert Counter(tag.format for tag in listed.values())["transformers"] >= 500


def test_what_it_says_is_what_a_run_does(listed):
    description._by_structure.cache_clear()
    for name in list(listed)[::23]:
        source = variants.described(name)
        assert (source.format, source.reason) == (listed[name].format, listed[name].reason)
        if source.format == "transformers":  # at its own size and with its own head
            assert families.of(timm_model.build(source.blueprint)).name == source.family


def test_a_later_listing_needs_neither_torch_nor_the_hub(listed, hub):
    script = "import sys, pipeline; print(len(pipeline.list_models('swin_s3_*')), 'torch' in sys.modules)"
    assert (outside.python("-c", script).stdout.split(), hub.requests) == (["3", "False"], [])


def test_the_command(command):
    run = command("list", "ResNet50c")
    assert run.lines == [{"name": "resnet50c.gluon_in1k", "format": "timm", "reason": "it has a deep stem"}]
    assert command("list", "nothing_*").status == 2


@pytest.mark.slow
def test_no_tag_that_is_judged_without_building_has_a_native_class(listed):
    for name in {tag.name.partition(".")[0] for tag in listed.values() if "maps no" in tag.reason}:
        with pytest.raises(NotRepresentableError):
            families.of(timm_model.build(variants.described(name).blueprint))

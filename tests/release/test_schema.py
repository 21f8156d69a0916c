"""`release.json` holds what its own schema says, whatever the records of the cache hold."""

import json
from pathlib import Path

import pytest

from pipeline.checks.records import Verified
from pipeline.release.schema import Manifest
from tests.support.documents import holds

STORED = sorted(Path(__file__).with_name("stored").glob("*/release.json"))


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.parent.name)
def test_the_schema_keeps_every_key_of_a_stored_release(path):
    document = json.loads(path.read_bytes())
    parsed = Manifest.model_validate(document).model_dump(mode="json")
    assert holds(parsed, {key: value for key, value in document.items() if key not in ("card", "checksum")})


def test_a_score_that_was_stored_without_metrics_has_its_top_1_and_top_5():
    document = json.loads(Path(__file__).with_name("stored").joinpath("format-1", "release.json").read_bytes())
    assert "metrics" not in document["evaluate"]
    assert Manifest.model_validate(document).evaluate.metrics == {"top1": 50, "top5": 75}


def test_a_new_field_of_a_cached_record_is_not_stored(micro_release):
    class Timed(Verified):
        seconds: float

    document = json.loads((micro_release / "release.json").read_bytes())
    timed = Timed(**document["verify"], seconds=1.5)
    assert Manifest.model_validate(document | {"verify": timed}).model_dump(mode="json")["verify"] == document["verify"]

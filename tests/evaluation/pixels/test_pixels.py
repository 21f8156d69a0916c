"""The direct way from a photo to a model's input, and the cache on it."""

import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from timm.data import create_transform
from transformers import BitImageProcessorPil

from pipeline.evaluation.pixels import decoding
from pipeline.models import preprocessing, probes
from pipeline.models.preprocessing import Geometry
from tests.support import micro, photos

PHOTO_BYTES = 3 * 64 * 64 + 4


@given(st.integers(20, 200), st.integers(20, 200), st.integers(32, 45))
def test_the_geometry_is_each_librarys(width, height, edge):
    image = probes.image(width, height)
    crop_pct = 32 / (edge + 0.5)
    timms = create_transform(32, interpolation="bicubic", crop_pct=crop_pct, normalize=False)(image)
    assert Geometry(edge, (32, 32), 3, True).apply(image) == timms.permute(1, 2, 0).numpy().tobytes()
    processor = BitImageProcessorPil(size={"shortest_edge": edge}, crop_size=32, do_rescale=False, do_normalize=False)
    theirs = processor(image).pixel_values[0].transpose(1, 2, 0).astype("uint8")
    assert Geometry(edge, (32, 32), 3, False).apply(image) == theirs.tobytes()


def edited(release, **settings):
    path = shutil.copytree(release, Path("edited").absolute()) / "preprocessor_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return path.parent


@pytest.mark.parametrize(
    ("settings", "way"),
    [
        ({"size": {"height": 64, "width": 64}, "do_center_crop": False, "resample": 2}, "direct"),
        ({"size": {"shortest_edge": 50}}, "direct"),  # padded
        ({"do_normalize": False}, "direct"),
        ({"rescale_factor": 1 / 256}, "direct"),
        ({"image_mean": 0.5, "image_std": 0.5}, "direct"),
        ({"image_processor_type": "MobileViTImageProcessor", "do_flip_channel_order": True}, "processor"),
    ],
)
def test_what_is_scored_is_the_processors_pixels(settings, way, evaluate, micro_release, photo_folder):
    model = edited(micro_release, **settings)
    run = evaluate(photo_folder, model=model)
    ranks = photos.plain_loop(model, [photo_folder / row["photo"] for row in run.rows])
    assert [[int(row[f"top{k}"]) for k in range(1, 6)] for row in run.rows] == [rank[:5] for rank in ranks]
    assert run.json["pixels"] == way


def test_a_crop_one_pixel_off_is_noticed(evaluate, photo_folder, empty_cache, monkeypatch):
    def guess(model, real=preprocessing.read):
        return real(model)._replace(half_to_even=True)

    monkeypatch.setattr(preprocessing, "read", guess)
    run = evaluate(photo_folder)
    assert (run.json["pixels"], run.counts) == ("processor", [12, 6, 9])


@pytest.fixture
def decoded(monkeypatch, empty_cache):
    names = set()

    def decode(name, encoded, real=decoding.decode):
        names.add(name)
        return real(name, encoded)

    monkeypatch.setattr(decoding, "decode", decode)
    return names


def test_a_second_model_with_the_same_preprocessing_decodes_nothing(evaluate, hub, photo_folder, decoded):
    micro.serve(hub, micro.NAME_22K, micro.randomised(micro.NAME_22K))
    for model, count in ((micro.NAME, 12), (micro.NAME_22K, 0)):
        decoded.clear()
        assert (evaluate(photo_folder, model=model).status, len(decoded)) == (0, count)
    evaluate(photo_folder)  # Transformers rounds the crop the other way
    assert len(decoded) == 12


def test_damaged_pixels_are_decoded_again(evaluate, photo_folder, decoded, empty_cache):
    first = evaluate(photo_folder)
    one, two, *_ = (empty_cache / "pixels").iterdir()
    one.write_bytes(one.read_bytes()[:-100])
    two.write_bytes(two.read_bytes()[::-1])
    decoded.clear()
    assert evaluate(photo_folder, "--seed", 1).rows == first.rows
    assert len(decoded) == 2


def test_the_cache_keeps_its_limit_and_what_the_last_run_used(
    evaluate, photo_folder, decoded, empty_cache, monkeypatch
):
    monkeypatch.setenv("PIPELINE_PIXEL_CACHE_GB", str(5.5 * PHOTO_BYTES / 1e9))
    for seed, model, count in ((0, micro.NAME, 12), (1, micro.NAME, 7), (2, None, 12), (3, None, 7)):
        for path in empty_cache.glob("pixels/*"):
            os.utime(path, (0, 0))  # a file system's clock may be coarse
        decoded.clear()
        run = evaluate(photo_folder, "--seed", seed, **({"model": model} if model else {}))
        assert (run.status, len(decoded), len(list(empty_cache.glob("pixels/*")))) == (0, count, 5)


@pytest.mark.parametrize(("setting", "status"), [("0", 0), ("lots", 2), ("-1", 2)])
def test_the_cache_can_be_turned_off(setting, status, evaluate, photo_folder, empty_cache, monkeypatch):
    monkeypatch.setenv("PIPELINE_PIXEL_CACHE_GB", setting)
    assert (evaluate(photo_folder).status, list(empty_cache.glob("pixels/*"))) == (status, [])

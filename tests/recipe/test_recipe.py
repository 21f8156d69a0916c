import json
import re
from pathlib import Path

import jsonschema
import pytest
import timm
import yaml
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline import recipe
from pipeline.core import resources
from pipeline.recipe import options, schema
from tests.support import micro

CLEAN = "device: cpu\nevaluate:\n  limit: all\n  min_images: 100\n"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "mine.yaml"

    def read(content, **flags):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return recipe.load([path], flags)

    return read


def test_a_flag_beats_the_recipe_which_beats_the_defaults(load):
    settings = load(CLEAN, **{"evaluate.limit": "7", "device": None})
    assert (settings.evaluate.limit, settings.evaluate.min_images, settings.evaluate.seed) == (7, 100, 0)
    assert settings.device == "cpu"


def test_the_defaults_are_the_safe_ones():
    settings = recipe.load([], {})
    assert (settings.publish.public, settings.evaluate.min_images, settings.evaluate.limit) == (None, 1000, 1000)
    assert not settings.publish.replace


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"# title\n---\n\n{CLEAN}\n\npublish:\n",
        CLEAN.replace("cpu", "CPU").replace("all", "All"),
        '{"device": "cpu", "evaluate": {"limit": "all", "min_images": "100"}}',
        "device: cpu\nevaluate.limit: all\nevaluate.min_images: 100",
    ],
)
def test_a_recipe_as_people_save_it_reads_like_a_clean_one(content, load):
    assert load(content).model_dump() == load(CLEAN).model_dump()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("evaluate:\n  min_imgs: 5", "Did you mean evaluate.min_images?"),
        ("min_images: 5", "Did you mean evaluate.min_images?"),
        ("Evaluate:\n  limit: 5", "Did you mean evaluate?"),
        ("evaluate:\n  limit: 0", "evaluate.limit cannot be 0"),
        ("evaluate:\n  limit: true", "whole number"),
        ("evaluate:\n  limit: 1.000", "whole number"),
        ("evaluate:\n  min_images: 0", "evaluate.min_images cannot be 0"),
        ("evaluate:\n  limit: 1\nevaluate:\n  seed: 1", "evaluate is set twice"),
        ("evaluate:\n  limit: 1\nevaluate.limit: 2", "evaluate.limit is set twice"),
        ("evaluate: 5", "not a section"),
        ("evaluate:\n\tlimit: 5", "not valid YAML"),
        ("device: gpu", "auto, cpu, cuda or cuda:N"),
        ("publish:\n  repo: swin", "NS/NAME"),
        ("publish:\n  repo: a/b--c", "publish.repo cannot be 'a/b--c'"),
        ("device: cdua", "Did you mean cuda?"),
        ("evaluate.precision: fp23", "Did you mean fp32?"),
        ("evaluate.limit: al", "Did you mean all?"),
        ("evaluate.dataset_labels: imagenet1k", "Did you mean imagenet-1k?"),
        ("publish.public: ture", "Did you mean true?"),
        ("evaluate.expect_top1: 0.81", "in percent"),
        ("publish.tag: 1.10", "valid string"),
        ("publish.tag: main", "a tag's name"),
        ("card.license: other", "needs card.license_name"),
        ("card.license: MIT License", "id of a licence"),
        ("- a", "does not hold settings"),
        ("a: &a {b: 1}\nc: {<<: *a}", "plain name"),
        ("out: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ('out: "a\\0b"', "out cannot be"),
        pytest.param("[" * 5000, "not valid YAML", id="deep"),
        pytest.param("#" * 70_000, "too large", id="large"),
        ("out: é".encode("cp1252"), "UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_file(content, message, load):
    with pytest.raises(pipeline.InputError) as caught:
        load(content)
    assert message in str(caught.value)
    assert "mine.yaml" in caught.value.cause


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("source: swin_micor", "In mine.yaml, source: timm"),
        (f"source: {micro.NAME}\nevaluate.dataset: sampels", "In mine.yaml, evaluate.dataset: The dataset sampels"),
    ],
)
def test_a_name_that_is_looked_up_later_is_named_with_its_file(content, message, cli):
    Path("mine.yaml").write_text(f"{content}\nevaluate.skip: {'dataset' not in content}")
    error = cli("mine.yaml").json["error"]
    assert (error["cause"].startswith(message), error["remedy"].startswith("Did you mean")) == (True, True)


SCHEMA = json.loads((resources.CONFIGS / "recipe.schema.json").read_text())


def test_the_stored_schema_is_current():
    assert schema.build() == SCHEMA, "run: make configs"


def test_the_files_that_follow_from_the_settings_are_current():
    generated = schema.generated_files()
    assert {name: (resources.CONFIGS / name).read_text() for name in generated} == generated, "run: make configs"


def test_every_flag_sets_the_recipe_key_that_the_reference_gives_it():
    reference = (resources.CONFIGS.parent / "docs" / "reference.md").read_text()
    rows = re.findall(r"^\| (`--[^|]*) \| (`[^|]*) \|", reference, re.MULTILINE)
    with_a_key = [option for option in options.of("run") if option.key]
    assert len(with_a_key) > 25
    for option in with_a_key:
        flag = re.split("[ /]", option.flag)[0]
        assert [keys for flags, keys in rows if re.search(f"`{flag}[ `]", flags) and f"`{option.key}`" in keys], flag


def test_each_imagenet_1k_swin_has_a_valid_recipe_with_its_score():
    paths = sorted(resources.CONFIGS.glob("swin_*.yaml"))
    assert {path.stem for path in paths} == set(timm.list_pretrained("swin_*_patch4_*in1k"))
    for path in [*paths, resources.CONFIGS / "default.yaml"]:
        jsonschema.validate(yaml.safe_load(path.read_text()), SCHEMA)
    for path in paths:
        settings = recipe.load([path], {})
        assert (settings.source, 80 < settings.evaluate.expect_top1 < 88) == (path.stem, True)


VALUES = [None, True, 0, 5, 81.4, "all", "fp32", "cuda:1", "a/b", "v1.0", "mit", "imagenet-1k", "two words", []]


def test_the_loader_takes_what_the_schema_takes_and_both_refuse_unknown_keys(load):
    validator = jsonschema.Draft7Validator(SCHEMA)
    sections = {name: shape["properties"] for name, shape in SCHEMA["properties"].items() if "properties" in shape}
    documents = [{name: {key: value}} for name, keys in sections.items() for key in keys for value in VALUES]
    valid = list(filter(validator.is_valid, documents))
    assert 50 < len(valid) < len(documents) / 2
    for document in valid:
        load(yaml.safe_dump(document))
    assert not validator.is_valid({"evaluate": {"limt": 5}})


names = st.sampled_from(["evaluate", "publish", "limit", "repo", "out", "device", "public", "a.b", "", 1, None])
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.dates()


@given(st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=3)))
def test_any_document_is_a_recipe_or_an_input_error(load, document):
    try:
        outcome = load(yaml.safe_dump(document, sort_keys=False))
    except pipeline.InputError as error:
        outcome = error
    assert isinstance(outcome, recipe.Recipe) or "mine.yaml" in outcome.cause

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline import recipe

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
    assert (settings.publish.public, settings.evaluate.min_images, settings.evaluate.limit) == (False, 1000, 1000)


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
    assert load(content) == load(CLEAN)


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


names = st.sampled_from(["evaluate", "publish", "limit", "repo", "out", "device", "public", "a.b", "", 1, None])
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.dates()


@given(st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=3)))
def test_any_document_is_a_recipe_or_an_input_error(load, document):
    try:
        outcome = load(yaml.safe_dump(document, sort_keys=False))
    except pipeline.InputError as error:
        outcome = error
    assert isinstance(outcome, recipe.Recipe) or "mine.yaml" in outcome.cause

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.release.checking import card, card_lines, card_metadata, published
from tests.release.checking.conftest import STORED
from tests.support import forging

HEADLINE = "| Top-1 accuracy | 50.0% on 12 photos of photos (local folder) |"
RESULT = "  - dataset: {name: %s, type: x}\n    metrics: [{type: accuracy, value: 99}]\n"
RESULTS = "  results:\n"


@pytest.mark.parametrize(
    ("before", "after", "note"),
    [
        ("## Limits", "## Contact\n\nWrite to room 101.\n\n## Limits", "added 2 lines, such as '## Contact'"),
        ("## Limits", "It has 91.5% top-1 on our own 12 photos.\n\n## Limits", "figures of their own in 1 line"),
        ("Classify a photo:", "Name what a photo shows:", "reworded 1 line"),
        (HEADLINE, "| Top-1 | 50% on 12 pictures |", "reworded 1 line"),
        ("Classify a photo:\n", "", "removed 1 line"),
        ('names = ["cat", "dog"]', "names = list(range(2))", "1 line of code"),
        ("- vision\n", "- vision\n- birds\n", "edited in its metadata: tags"),
        (RESULTS, RESULTS + RESULT % "birds", "1 result that hubship did not measure"),
        ("\n", "\r\n", ""),
    ],
)
def test_a_maintainer_s_edit_passes_and_is_reported(before, after, note, verify, old):
    forging.replace(old / "README.md", before, after)
    run = verify(old)
    assert (run.status, note in run.notes, bool(run.notes)) == (0, True, bool(note))
    assert run.checks["card"]["detail"].startswith("it was edited")


# These fail whether or not release.json is sealed again, since they contradict it.
CONTRADICTIONS = [
    ("value: 50.0", "value: 50.1", "top-1 accuracy as 50.1"),
    ("value: 75.0", "value: '75.0 or more'", "top-5 accuracy as"),
    ("type: top_5_accuracy", "type: f1", "'f1', which was not measured"),
    ("images: 12", "images: 50000", "other photos"),
    ("name: photos (local folder)", "name: ImageNet", "other photos"),
    ("model-index:", "old-index:", "no longer has the score"),
    (RESULTS, RESULTS + RESULT % "photos (local folder)", "as 99"),
    ("license: mit", "license: apache-2.0", "the licence 'apache-2.0'"),
    (HEADLINE, HEADLINE.replace("50.0", "90.0"), "90.0% on 12 photos"),
    ("6 of 12 | 50.0%", "11 of 12 | 91.7%", "91.7%"),
    ("50.0%", "90.0%", "does not give the top1 of 50.0%"),
    ("## Limits", "It gets 99.0% of the 12 in photos (local folder).\n\n## Limits", "99.0%"),
]
# These show only in the outline.
REWRITTEN = [
    (HEADLINE, HEADLINE.replace("50.0", "75.0"), "75.0% on 12 photos"),
    ("| Parameters | 0.2 million", "| Parameters | 0.1 million", "0.1 million"),
    ("25.4% to 74.6%", "45.4% to 54.6%", "45.4%"),
    (HEADLINE, f"| Top-1 accuracy | 99% |\n<!--\n{HEADLINE}\n-->", "99%"),
    (f"{HEADLINE}\n| Input | RGB, 64 x 64 pixels |", "| Input | RGB, 64 x 64 pixels |\n| Top-1 | 99% |", "99%"),
]


@pytest.mark.parametrize(("before", "after", "detail"), CONTRADICTIONS + REWRITTEN)
def test_a_changed_claim_fails(before, after, detail, verify, old):
    forging.replace(old / "README.md", before, after)
    run = verify(old)
    assert (run.status, list(run.failed), detail in run.failed["card"]) == (1, ["card"], True)
    if (before, after, detail) in CONTRADICTIONS:
        forging.reseal(old)
        assert list(verify(old).failed) == ["card"]


def test_a_recipe_s_own_template_may_leave_the_score_out(verify, old):
    header = (old / "README.md").read_text().partition("\n# ")[0]
    (old / "README.md").write_text(f"{header}\n# Our model\n")
    forging.reseal(old, lambda document: document["recipe"]["card"].update(template="ours.md.j2"))
    run = verify(old)
    assert (run.status, run.notes) == (0, "its text does not give the top1 of 50.0%")


def test_a_smoke_test_cannot_be_claimed(verify, old):
    forging.reseal(old, lambda document: document["evaluate"].update(smoke_test=True))
    assert "claims none" in verify(old).failed["card"]


BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff", b"---\n[\n---\n", f"---\n{BOMB}---\n".encode(), b"---\na: 1\n---\n" + b"x\n" * 30_000],
    ids=["empty", "not UTF-8", "not YAML", "aliases", "too long"],
)
def test_a_card_that_cannot_be_read_fails_quickly(content, verify, old):
    (old / "README.md").write_bytes(content)
    assert verify(old).failed["card"].startswith("README.md ")


RELEASE = published.in_folder(STORED / "format-1")
CARD = card.read(RELEASE)
OUTLINE = RELEASE.document["card"]
PROSE = st.text(st.characters(exclude_characters="%\n\r<", exclude_categories=["Cs"]), max_size=40)


@given(st.lists(st.tuples(st.integers(0, len(CARD.lines)), PROSE), max_size=8))
def test_text_without_a_percentage_can_be_added_anywhere(additions):
    lines = list(CARD.lines)
    for place, line in additions:
        lines.insert(place, line)
    assert card_lines.compare(lines, OUTLINE["lines"].split(), RELEASE.manifest)[0] == []


@given(st.integers(0, 1000).filter(lambda tenths: tenths != 500))
def test_no_other_headline_passes(tenths):
    lines = [line.replace("50.0% on", f"{tenths / 10}% on") for line in CARD.lines]
    assert card_lines.compare(lines, OUTLINE["lines"].split(), RELEASE.manifest)[0]


KEYS = st.sampled_from(["results", "dataset", "metrics", "args", "name", "type", "value", "fingerprint"])
ANYTHING = st.recursive(st.none() | st.floats() | KEYS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner))


@given(ANYTHING)
def test_results_of_any_shape_are_no_score(results):
    metadata = CARD.metadata | {"model-index": [{"results": [results]}]}
    assert card_metadata.compare(metadata, OUTLINE["metadata"], RELEASE.manifest)[0]

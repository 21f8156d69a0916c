from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pipeline.release import card_text
from pipeline.release.publishing.card_merge import merge
from tests.support import cards


def card(lines=("# Title",), **metadata):
    return card_text.join(yaml.safe_dump({"tags": ["a"]} | metadata).rstrip(), list(lines))


def merged(base, theirs, ours):
    content, clashes = merge(card_text.outline(base), theirs, ours)
    return card_text.split(content), clashes


places = st.sets(st.integers(0, 19), max_size=8)


@given(places, places, places, places)
def test_their_new_lines_survive_and_ours_are_exactly_the_new_ones(changed, removed, added, inserted):
    base = [line for n in range(20) for line in (f"line {n}", "")][:-1]
    ours, theirs = [], []
    for n in range(20):
        ours += [f"new {n}" if n in changed else f"line {n}", ""] * (n not in removed) + [f"added {n}", ""] * (
            n in added
        )
        theirs += [f"line {n}", ""] + [f"theirs {n}", ""] * (n in inserted)
    result, clashes = merged(card(base), card(theirs), card(ours))
    assert clashes == []
    assert [line for line in result.lines if line.startswith("theirs")] == [f"theirs {n}" for n in sorted(inserted)]
    assert [line for line in result.lines if line and not line.startswith("theirs")] == list(filter(None, ours))


@pytest.mark.parametrize(
    ("theirs", "ours", "expected", "clashes"),
    [
        ("a B c", "a b C", "a B C", 0),
        ("a c", "A b c", "A c", 0),
        ("a c", "a B c", "a B c", 0),
        ("a X c", "a Y c", "a Y c", 1),
    ],
)
def test_edits_of_our_lines(theirs, ours, expected, clashes):
    result, found = merged(card(["a", "b", "c"]), card(theirs.split()), card(ours.split()))
    assert (result.lines, len(found)) == (expected.split(), clashes)


def results(*values):
    return [{"name": "model", "results": [{"metrics": [{"value": value}]} for value in values]}] if values else None


@pytest.mark.parametrize(
    ("key", "base", "theirs", "ours", "expected", "clashes"),
    [
        ("license", "mit", "other", "mit", "other", 0),
        ("license", "mit", "mit", "cc0-1.0", "cc0-1.0", 0),
        ("license", "mit", "other", "cc0-1.0", "cc0-1.0", 1),
        ("datasets", ["a", "b"], ["b", "c"], ["a", "b", "d"], ["b", "d", "c"], 0),
        ("datasets", ["a"], None, ["a"], None, 0),
        ("model-index", results(1), results(1, 7), results(2), results(2, 7), 0),
        ("model-index", results(1), results(1, 7), None, results(7), 0),
        ("model-index", results(1), results(1.5), results(2), results(2), 1),
        ("model-index", None, "broken", results(2), results(2), 1),
    ],
)
def test_metadata(key, base, theirs, ours, expected, clashes):
    sides = zip((base, theirs, ours), ("old", "old", "new"), strict=True)
    result, found = merged(*(card(["# Title", line], **({key: value} if value else {})) for value, line in sides))
    assert (result.metadata.get(key), len(found)) == (expected, clashes)


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r"])
def test_a_card_saved_with_other_line_ends_merges_alike(line_end):
    base, ours = card(["a", "", "b"], license="mit"), card(["A", "", "b"], license="mit")
    result, clashes = merged(base, b"\xef\xbb\xbf" + (base + b"theirs\n").replace(b"\n", line_end), ours)
    assert (result.lines, result.metadata["license"], clashes) == (["A", "", "b", "theirs"], "mit", [])


def test_an_overwritten_card_gets_its_licence_back():
    result, _ = merged(card(["old"], license="mit"), b"All theirs.", card(["new"], license="mit"))
    assert (result.lines, result.metadata["license"]) == (["new", "", "All theirs."], "mit")


keys = st.sampled_from(["tags", "model-index", "name", "results", "license", 1])
values = st.recursive(
    st.none() | st.integers(0, 1) | st.dates(), lambda v: st.lists(v, max_size=2) | st.dictionaries(keys, v, max_size=3)
)


@given(
    st.binary(max_size=20) | values.map(lambda value: f"---\n{yaml.safe_dump(value, sort_keys=False)}---\n".encode())
)
def test_whatever_the_repo_holds_our_text_is_published(theirs):
    content, _ = merge(None, theirs, card(**{"model-index": results(2)}))
    assert card_text.split(content).lines[0] == "# Title"


ADDITIONS = ["Ask us *first*.", "## Ethics\n\nAsk us first.", "Try this:\n\n```python\nprint(1)\n```"]


@pytest.fixture
def layouts(other_release):
    """A stored card of the first layout, and one of today's."""
    old = (Path(__file__).parents[1] / "stored" / "format-1" / "README.md").read_bytes()
    return old, (other_release / "README.md").read_bytes()


@pytest.mark.parametrize("addition", ADDITIONS)
def test_what_they_added_anywhere_in_an_old_card_stays_whole_and_visible_in_the_new_layout(addition, layouts):
    old, new = layouts
    header, _, lines = card_text.split(old)
    gaps = [n for n, is_code in enumerate(card_text.in_code(lines)) if not (lines[n] or is_code)]
    ours = cards.top_blocks(new)
    for gap in [*gaps, len(lines)]:
        theirs = card_text.join(header, [*lines[:gap], "", *addition.split("\n"), *lines[gap:]])
        content, clashes = merge(card_text.outline(old), theirs, new)
        blocks, added = cards.top_blocks(content), cards.top_blocks(addition.encode())
        start = blocks.index(added[0])
        assert (clashes, blocks[start : start + len(added)]) == ([], added), gap
        assert blocks[:start] + blocks[start + len(added) :] == ours, gap
        assert not any(block.startswith("<details>") for block in blocks[:start]) or "</details>" in blocks[:start]
        section = next((line for line in reversed(lines[:gap]) if line.startswith("## ")), None)
        if section in ours and not addition.startswith("#") and gap < len(lines):
            assert next(block for block in reversed(blocks[:start]) if block.startswith("## ")) == section


def test_a_section_that_they_removed_from_an_old_card_breaks_no_block_of_the_new_one(layouts):
    old, new = layouts
    header, _, lines = card_text.split(old)
    starts = card_text.section_starts(lines)
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        content, _ = merge(card_text.outline(old), card_text.join(header, lines[:start] + lines[end:]), new)
        assert set(cards.top_blocks(content)) <= set(cards.top_blocks(new)), lines[start]

"""The text of the card's JavaScript."""

import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pipeline.models.preprocessing import Preprocessing
from pipeline.release import card_text
from pipeline.targets.shared.web.snippet import Snippet

STEPS = Preprocessing(3, "center", (256, 256), (224, 224), "bicubic", True, (0.5,) * 3, (0.5,) * 3)
SNIPPET = Snippet.of({"model_type": "timm_wrapper"}, None, STEPS, "q8", "softmax")


@given(st.text(min_size=1))
@example('a/b";\n```\n</script>\u2028{{ 1 }}')
def test_any_name_is_one_string_on_one_line(name):
    plain, lines = SNIPPET.code("a/b").splitlines(), SNIPPET.code(name).splitlines()
    changed = [line for line, usual in zip(lines, plain, strict=True) if line != usual] or ['const repo = "a/b";']
    (line,) = changed
    assert json.loads(re.fullmatch(r'const repo = ("[^<]*");', line)[1]) in (name, f"./{name}")


@pytest.mark.parametrize("folder", ["mine", 'my "model"'])
def test_a_push_points_the_snippet_at_its_repo(folder):
    def card(repo):
        return f"```js\n{SNIPPET.code(repo)}\n```\n".encode()

    assert b'const repo = "./m' in card(folder)
    assert card_text.for_repo(card(folder), "team/name") == card("team/name")

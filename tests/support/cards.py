"""Uses a release as its card says."""

import re

from pipeline.models import probes


def run_snippets(card):
    probes.image(300, 200).save("photo.jpg")
    scopes = [{} for _ in re.findall(r"```python\n", card)]
    for snippet, scope in zip(re.findall(r"```python\n(.*?)```", card, re.S), scopes, strict=True):
        exec(snippet, scope)
    return scopes

"""`release.json`. Users store it, so a change to its shape needs a new format version."""

import hashlib
import json
from collections.abc import Mapping

from pipeline import workdir
from pipeline.recipe import Recipe
from pipeline.records import WEIGHTS, Fetched, File, Gate, Sample, Score, Source, Verified

FORMAT_VERSION = 1


def entry(content: File | bytes) -> dict[str, str | int]:
    if isinstance(content, File):
        return {"sha256": content.sha256, "size": content.size}
    return {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}


def render(
    *,
    files: Mapping[str, File | bytes],
    source: Source,
    fetched: Fetched,
    recipe: Recipe,
    sample: Sample | None,
    verified: Verified,
    score: Score | None,
    gate: Gate | None,
) -> bytes:
    # Where a release is put is no part of it, and would name a local path or a user.
    settings = recipe.model_dump(mode="json", exclude={"out", "publish"})
    settings["source"] = source.name
    settings["fetch"]["revision"] = source.revision
    settings["evaluate"] |= {
        "dataset": sample.dataset.option if sample else "auto",
        "split": sample.dataset.split if sample else None,
    }
    document = {
        "format_version": FORMAT_VERSION,
        "format": "transformers",
        "source": {
            "name": source.name,
            "repo": source.repo,
            "revision": source.revision,
            "license": fetched.license.id,
            "files": {WEIGHTS: entry(fetched.weights)},
        },
        "files": {name: entry(files[name]) for name in sorted(files)},
        "versions": workdir.versions(),
        "recipe": settings,
        "verify": verified.model_dump(mode="json"),
        "evaluate": score and score.model_dump() | {"smoke_test": recipe.evaluate.is_smoke_test(score.images)},
        "gate": gate and gate.model_dump(),
    }
    return (json.dumps(document, indent=2) + "\n").encode()

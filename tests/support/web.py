"""What the tests of Transformers.js share."""

import json
import os
import shutil

import pytest

from pipeline.models import preprocessing
from pipeline.targets.shared.web.snippet import Snippet

# Only `.ci/run` may not go without it.
needs_node = pytest.mark.skipif(
    not shutil.which("node") and not os.environ.get("TESTS_REQUIRE_MODELS"), reason="Node.js is not on the PATH"
)


def snippet_of(folder, activation, dtype="fp32", output="logits"):
    """Return the snippet for a release's folder."""
    config, processor = (json.loads((folder / f"{kind}config.json").read_bytes()) for kind in ("", "preprocessor_"))
    steps = preprocessing.read(processor.get("pretrained_cfg", processor))
    return Snippet.of(config, processor, steps, dtype, activation, output=output, files=files_of(folder))


def files_of(folder):
    """Return the content of each file by its path in the folder."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

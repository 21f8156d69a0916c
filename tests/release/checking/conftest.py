import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def old(hub):
    """A copy of a stored release, whose card claims 50.0% at top-1 and 75.0% at top-5 on 12 photos."""
    return shutil.copytree(STORED / "format-1", Path("old"))


@pytest.fixture
def exported(hub):
    """A copy of a stored release with ONNX and ncnn exports."""
    return shutil.copytree(STORED / "format-1-exports", Path("exported"))


@pytest.fixture
def verify(command):
    """Calls `verify`. Adds the release's `checks` by name, the details of the `failed` ones, and all `notes`."""

    def call(*args):
        run = command("verify", *args)
        run.checks = {check["name"]: check for check in run.json["release"]}
        run.failed = {name: check["detail"] for name, check in run.checks.items() if check["ok"] is False}
        run.notes = "\n".join(note for check in run.checks.values() for note in check["notes"])
        return run

    return call

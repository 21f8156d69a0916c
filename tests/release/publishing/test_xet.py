"""Transfers through the real `hf_xet`, which is how users' large files travel."""

import os
import sys
from subprocess import run

import pytest

from tests.support.loopback import RefusalError

REPO = "team/xet"


@pytest.fixture
def hubship(hub, token, tmp_path):
    """Runs a command in a new process, since Xet reads its settings and opens its cache only once."""

    def call(*args):
        environment = {name: value for name, value in os.environ.items() if name != "HF_HUB_DISABLE_XET"}
        environment |= {"HF_HOME": str(tmp_path / "home"), "HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "1"}
        environment |= {"HF_XET_CLIENT_RETRY_BASE_DELAY": "10ms"}
        return run([sys.executable, "-m", "pipeline", *map(str, args)], env=environment, capture_output=True, text=True)

    return call


def test_a_release_goes_up_and_comes_back(hubship, hub, micro_release):
    pushed = hubship("push", micro_release, "--repo", REPO)
    assert pushed.returncode == 0, pushed.stderr
    assert hub.repos[REPO].files["model.safetensors"] == (micro_release / "model.safetensors").read_bytes()
    assert not [path for path in hub.writes if "/lfs/" in path]

    hub.sent.clear()
    audited = hubship("verify", REPO, "--against", micro_release)
    assert audited.returncode == 0, audited.stderr
    assert hub.sent["model.safetensors"] == 0
    assert [path for _, path in hub.requests if path.startswith("/xet/data/")]


@pytest.mark.parametrize(
    ("step", "status", "said", "remedy"),
    [
        ("/xet-write-token/", 401, "This token has expired", "HF_TOKEN"),
        ("/xet-write-token/", 403, "Private repository storage limit reached", "free some storage"),
        ("/xet-write-token/", 404, "No such revision here", "HF_ENDPOINT"),
        ("/xet-write-token/", 429, "Too many uploads (10 per day)", "in 24 hours"),
        ("/xet/v1/xorbs/", 403, "HTTP 403", "HF_HUB_DISABLE_XET"),
    ],
)
def test_a_refusal_is_not_retried_and_keeps_its_reason(step, status, said, remedy, hubship, hub, micro_release):
    def refuse(method, path):
        if step in path:
            raise RefusalError(status, message=said)

    hub.before = refuse
    pushed = hubship("push", micro_release, "--repo", REPO)
    assert (pushed.returncode, len(hub.repos[REPO].commits)) == (3, 1)
    assert said in pushed.stderr
    assert remedy in pushed.stderr
    assert "trying again" not in pushed.stderr

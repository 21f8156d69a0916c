"""Whole-process time of `push` to the tests' Hub on 127.0.0.1, beside huggingface_hub's `upload_folder`.

Usage: PYTHONPATH=. python benchmarks/push.py [TIMM_NAME]
"""

import os
import sys
import tempfile
from pathlib import Path

import harness
from harness import Case

from tests.support import loopback

PEER = """
import sys, huggingface_hub as hub
hub.create_repo("team/peer", private=True)
hub.upload_folder(repo_id="team/peer", folder_path=sys.argv[1])
"""


def main(name: str = "swin_tiny_patch4_window7_224") -> None:
    with tempfile.TemporaryDirectory() as work:
        build = ["-m", "pipeline", "run", name, "--skip", "evaluate", "--dry-run", "--json"]
        folder = harness.measure(build, Path(work)).printed["folder"]

        hub = loopback.Hub()
        os.environ |= {"HF_ENDPOINT": hub.url, "HF_HUB_DISABLE_XET": "1"}
        os.environ.pop("HF_OIDC_RESOURCE", None)
        push = ["-m", "pipeline", "push", folder, "--repo", "team/ours"]
        cases = {
            "push": Case(push, before=hub.reset),
            "push again": Case(push, warm=True),
            "upload_folder": Case(["-c", PEER, folder], before=hub.reset),
        }
        harness.compare({name: case._replace(token=loopback.WRITE_TOKEN) for name, case in cases.items()}, 5)


if __name__ == "__main__":
    main(*sys.argv[1:])

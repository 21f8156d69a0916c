"""What lies outside the tests: the real Hub's public models, shared photos, and fresh processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PHOTOS = ROOT.parent / "shared" / "data" / "imagenet-200"
needs_photos = pytest.mark.skipif(not PHOTOS.is_dir(), reason="the shared ImageNet photos are absent")

# Taken before conftest points everything at the loopback Hub. Used to download, and never with a token.
# A worker of pytest-xdist starts with the changed variables, so it gets the real ones through another.
_OWN = {name: value for name, value in os.environ.items() if name.startswith("HF_") and name != "HF_TOKEN"}
_REAL = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
_REAL |= json.loads(os.environ.setdefault("TESTS_REAL_HUB", json.dumps(_OWN)))
_REAL["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"


def download(repo):
    script = (
        "import sys; from huggingface_hub import snapshot_download as get;"
        "print(get(sys.argv[1], allow_patterns=['*.json', '*.md', 'model.safetensors']))"
    )
    done = subprocess.run([sys.executable, "-c", script, repo], env=_REAL, capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"{repo} cannot be downloaded: {done.stderr[-200:]}")
    return Path(done.stdout.splitlines()[-1])


def python(*args, cwd=None, **env):
    command = [sys.executable, *map(str, args)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done

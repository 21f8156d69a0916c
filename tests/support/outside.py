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
ON_3_14 = sys.version_info < (3, 15)
NEEDS_3_14 = "ONNX Runtime, Ray and h5py have no build for this Python"
needs_3_14 = pytest.mark.skipif(not ON_3_14, reason=NEEDS_3_14)
EXPORTS = ["onnx", "ncnn"] if ON_3_14 else ["ncnn"]

# Taken before conftest points everything at the loopback Hub. Used to download, and never with a token.
# A worker of pytest-xdist starts with the changed variables, so it gets the real ones through another.
_OWN = {name: value for name, value in os.environ.items() if name.startswith("HF_") and name != "HF_TOKEN"}
_REAL = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
_REAL |= json.loads(os.environ.setdefault("TESTS_REAL_HUB", json.dumps(_OWN)))
_REAL["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"


def download(repo):
    """Return the folder of a model that is known to download. Only `.ci/run` may not go without it."""
    script = (
        "import sys; from huggingface_hub import snapshot_download as get;"
        "print(get(sys.argv[1], allow_patterns=['*.json', '*.md', 'model.safetensors']))"
    )
    # A mirror may ask for a timeout of years, which overflows in the Hub's client as it connects.
    environment = _REAL | {"HF_HUB_ETAG_TIMEOUT": "900"}
    done = subprocess.run([sys.executable, "-c", script, repo], env=environment, capture_output=True, text=True)
    if done.returncode:
        give_up = pytest.fail if os.environ.get("TESTS_REQUIRE_MODELS") else pytest.skip
        give_up(f"{repo} cannot be downloaded: {done.stderr[-200:]}")
    return Path(done.stdout.splitlines()[-1])


def mirror(hub, repo):
    """Put a real model on the loopback Hub."""
    folder = download(repo)
    hub.add(repo, {path.name: path.read_bytes() for path in folder.iterdir()}, folder.name)


def python(*args, cwd=None, **env):
    command = [sys.executable, *map(str, args)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done

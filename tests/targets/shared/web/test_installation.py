"""Finding Node.js and installing into the cache, with scripts in the place of `node` and `npm`."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pipeline.core import cache, housekeeping
from pipeline.core.errors import InputError, MachineError, ServiceError, reporting_file_errors
from pipeline.targets.shared.web import installation

NODE = "echo 26.1.0 linux x64"
BINARIES = "node_modules/onnxruntime-node/bin/napi-v6"
NPM = f"/bin/mkdir -p {BINARIES}/linux/x64 {BINARIES}/linux/arm64 {BINARIES}/win32/x64; /bin/sleep 0.1"


@pytest.fixture
def programs(tmp_path, monkeypatch, empty_cache):
    """Puts shell scripts on an empty PATH, and returns a function that lists the calls of `npm`."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder))
    (calls := tmp_path / "calls").touch()

    def write(**scripts):
        for name, script in scripts.items():
            (folder / name).write_text(f'#!/bin/sh\necho {name} "$@" >> "{calls}"\n{script}\n')
            (folder / name).chmod(0o755)
        return lambda: [line for line in calls.read_text().splitlines() if line.startswith("npm")]

    return write


@pytest.mark.parametrize(
    ("scripts", "message"),
    [
        ({}, "no `node` on the PATH"),
        ({"node": "echo 24.3.0 linux x64", "npm": NPM}, "is version 24.3.0"),
        ({"node": "echo 8.17.0 linux x64", "npm": NPM}, "is version 8.17.0"),
        ({"node": "exit 126", "npm": NPM}, "does not run"),
        ({"node": NODE}, "no `npm` on the PATH"),
    ],
)
def test_a_missing_or_old_node_is_refused_before_anything_is_written(scripts, message, programs, empty_cache):
    programs(**scripts)
    with pytest.raises(InputError, match=f"(?s)needs Node.js 26.*{message}.*nodejs.org"):
        installation.installed()
    assert not empty_cache.exists()


def test_parallel_runs_and_later_versions_of_hubship_share_one_installation(programs, monkeypatch):
    calls = programs(node=NODE, npm=NPM)
    with ThreadPoolExecutor() as pool:
        (library,) = set(pool.map(lambda _: installation.installed(), range(4)))
    monkeypatch.setattr(cache, "code_hash", lambda: "another")
    assert installation.installed() == library
    (call,) = calls()
    assert {"ci", "--ignore-scripts", "--no-audit"} <= set(call.split())
    assert list(library.folder.glob(f"{BINARIES}/*/*")) == [library.folder / BINARIES / "linux" / "x64"]

    programs(node="echo 26.1.0 linux arm64")  # another machine that shares the cache
    assert installation.installed().folder != library.folder


@pytest.mark.parametrize(
    ("scripts", "error", "message"),
    [
        ({"npm": f"{NPM}; echo npm error code ETIMEDOUT >&2; exit 1"}, ServiceError, "install .*: code ETIMEDOUT"),
        ({"npm": f"{NPM}; echo npm error code ENOSPC >&2; exit 1"}, InputError, "No space left"),
        ({"npm": f"{NPM}; kill -9 $$"}, MachineError, "npm was killed"),
        ({"node": f'[ "$1" = --print ] && {NODE} || (echo Error: no sharp >&2; exit 1)'}, InputError, "no sharp"),
    ],
)
def test_a_failed_installation_leaves_nothing_and_is_tried_again(scripts, error, message, programs, empty_cache):
    programs(**{"node": NODE, "npm": NPM} | scripts)
    with pytest.raises(error, match=message), reporting_file_errors():
        installation.installed()
    assert not list(empty_cache.rglob("node_modules"))
    programs(node=NODE, npm=NPM)
    assert (installation.installed().folder / "node_modules").is_dir()


def test_trimming_spares_an_installation_in_use_and_removes_it_whole_afterwards(programs):
    calls = programs(node=NODE, npm=NPM)
    folder = installation.installed().folder
    with housekeeping.in_use():
        installation.installed()
        assert housekeeping.report(clean=True).freed == 0
    assert housekeeping.report(clean=True).freed > 0
    assert not folder.exists()
    assert (installation.installed().folder, len(calls())) == (folder, 2)


def test_the_lock_file_pins_every_package_for_every_system_and_names_no_address():
    text = Path(installation.__file__).with_name("package-lock.json").read_text()
    packages = json.loads(text)["packages"]
    assert "://" not in text
    assert packages.pop("")["dependencies"] == {installation.PACKAGE: installation.version()}
    assert packages[f"node_modules/{installation.PACKAGE}"]["version"] == installation.version()
    assert all(re.match("sha512-", package["integrity"]) for package in packages.values())
    for system in ("linux-x64", "linux-arm64", "darwin-arm64", "win32-x64"):
        assert f"node_modules/@img/sharp-{system}" in packages

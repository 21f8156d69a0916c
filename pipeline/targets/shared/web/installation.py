"""Finds Node.js, and installs Transformers.js into the cache on first use.

`package-lock.json` pins every package by its version and its hash. It names no address, so npm uses the user's
registry. To upgrade, edit `package.json`, run `npm install --package-lock-only --omit-lockfile-registry-resolved` in
this folder, and remove the lock file's `funding` entries.
"""

import errno
import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from pipeline.core import machine_failures
from pipeline.core.cache import Cache
from pipeline.core.errors import InputError, ServiceError
from pipeline.core.files import File
from pipeline.core.progress import log

PACKAGE = "@huggingface/transformers"
NODE_MAJOR = 26

_MANIFEST, _LOCK = (Path(__file__).with_name(name) for name in ("package.json", "package-lock.json"))
_SECONDS_TO_ANSWER = 60
_GET_NODE = f"Install Node.js {NODE_MAJOR} or later with its npm, from nodejs.org. Or leave --export web out."


class Node(NamedTuple):
    """A `Node` is an installation of Node.js that is new enough."""

    program: str
    npm: str
    version: str
    platform: str  # This and `arch` are Node's own words, by which npm chooses native code.
    arch: str


class Library(NamedTuple):
    """A `Library` is a folder whose `node_modules` has Transformers.js, and the Node.js that runs it."""

    node: Node
    folder: Path


class _PackageCache(Cache):
    """This keys an entry by its inputs alone, so that a new hubship or a new torch does not install it again."""

    @staticmethod
    def key(inputs: object) -> str:
        return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:32]


def version() -> str:
    """Return the version of Transformers.js that is installed on first use."""
    return str(json.loads(_MANIFEST.read_bytes())["dependencies"][PACKAGE])


def environment() -> dict[str, str]:
    """Return the variables for a process of Node.js. ONNX Runtime sends telemetry unless it is told not to."""
    return os.environ | {"ORT_DISABLE_TELEMETRY": "1"}


def require_node() -> Node:
    """Return the Node.js on the `PATH`. Raise `InputError` if it is missing, is too old or has no npm."""
    need = f"--export web needs Node.js {NODE_MAJOR}"
    if not (program := shutil.which("node")):
        raise InputError(f"{need}, and there is no `node` on the PATH.", _GET_NODE)
    command = [program, "--print", "[process.versions.node, process.platform, process.arch].join(' ')"]
    try:
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS_TO_ANSWER)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{need}, and {program} does not run.", _GET_NODE) from error
    if not (found := re.fullmatch(r"((\d+)\.\S+) (\w+) (\w+)\s*", answer.stdout.decode(errors="replace"))):
        raise InputError(f"{need}, and {program} does not run.", _GET_NODE)
    if int(found[2]) < NODE_MAJOR:
        raise InputError(f"{need}, and {program} is version {found[1]}.", _GET_NODE)
    if not (npm := shutil.which("npm")):
        raise InputError(f"{need} with npm, and there is no `npm` on the PATH.", _GET_NODE)
    return Node(program, npm, found[1], found[3], found[4])


def installed() -> Library:
    """Return Transformers.js, and install it first if the cache does not have it.

    It is an ordinary entry of the cache: parallel runs wait for one installation, an unfinished one does not count, and
    trimming removes it whole when no run uses it. `--refresh` keeps it, since its hashes allow only one content.
    """
    node = require_node()
    inputs = [_LOCK.read_text(encoding="utf-8"), node.platform, node.arch]
    manifest = _PackageCache().step("npm", inputs, File, lambda folder: _install(node, folder))
    return Library(node, manifest.path.parent)


def _install(node: Node, folder: Path) -> File:
    """Install the pinned packages into an empty folder, prove that they load, and return its `package.json`."""
    log.info("  installing Transformers.js %s into the cache ...", version())
    for path in (_MANIFEST, _LOCK):
        shutil.copyfile(path, folder / path.name)
    # ONNX Runtime's install script would fetch CUDA libraries from another host. sharp's binaries are optional.
    options = ["--ignore-scripts", "--include=optional", "--no-audit", "--no-fund", "--no-update-notifier"]
    if problem := _problem_of([node.npm, "ci", *options, "--no-bin-links", "--no-color", "--loglevel=error"], folder):
        raise ServiceError(
            f"npm cannot install Transformers.js {version()}: {problem}",
            "Check the network and `npm config get registry`, and run the command again.",
        )
    # That package holds the binaries of every system, and those of the others are half of the installation.
    for binaries in folder.glob("node_modules/onnxruntime-node/bin/*/*/*"):
        if binaries.parts[-2:] != (node.platform, node.arch):
            shutil.rmtree(binaries)
    if problem := _problem_of([node.program, "--input-type=module", "--eval", f"import '{PACKAGE}'"], folder):
        raise InputError(
            f"Transformers.js {version()} does not load on this system ({node.platform}, {node.arch}): {problem}",
            "Release from another machine, or leave --export web out.",
        )
    return File.at(folder / _MANIFEST.name)


def _problem_of(command: list[str], folder: Path) -> str | None:
    """Run a command in the folder. Return its error messages if it fails, unless the machine is to blame."""
    done = subprocess.run(command, cwd=folder, env=environment(), stdin=subprocess.DEVNULL, capture_output=True)
    if not done.returncode:
        return None
    machine_failures.raise_if_killed(Path(command[0]).name, done.returncode)
    printed = done.stderr.decode(errors="replace")
    if "ENOSPC" in printed:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
    errors = [
        line.removeprefix("npm error ") for line in printed.splitlines() if re.match(r"npm error |\w*Error", line)
    ]
    return " ".join(errors)[:300] or f"it ended with status {done.returncode}"

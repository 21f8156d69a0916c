"""The cache knows a user's files by their contents: it notices every change, and minds no move."""

import ast
import json
import os
import re
import shutil
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from safetensors.torch import save_file

from pipeline.core import cache, resources
from pipeline.core.files import File
from tests.support import micro, photos
from tests.support.ncnn_files import classifier


def stages_run(run):
    assert run.status == 0, run.stderr
    return set(re.findall(r"^(\w+) \.\.\.$", run.stderr, re.MULTILINE)) - {"card"}


def overwrite(path, write):
    """Change a file as `cp -p` or `rsync -t` can, so that its size and its time of modification stay."""
    before = path.stat()
    write(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


@pytest.fixture(params=["checkpoint", "run", "model folder"])
def source(request, cli, micro_release, empty_cache):
    """The source's path, its options, and its file of weights."""
    if request.param == "model folder":
        return shutil.copytree(micro_release, Path("mine")), (), Path("mine/model.safetensors")
    Path("mine").mkdir()
    file = Path("mine/m.safetensors")
    save_file(micro.randomised(micro.NAME, 1).state_dict(), file)
    return (
        file if request.param == "checkpoint" else file.parent,
        ("--arch", micro.BARE, "--labels", "imagenet-1k", "--harder-photos"),
        file,
    )


def test_other_weights_of_the_same_size_and_time_are_noticed(source, cli):
    path, options, file = source

    def change_the_last_weight(path):
        content = path.read_bytes()
        path.write_bytes(content[:-4] + b"\0\0\x80\x3f")

    def released():
        folder = cli(path, *options, "--skip", "evaluate").json["folder"]
        return Path(folder, "model.safetensors").read_bytes()

    before = released()
    overwrite(file, change_the_last_weight)
    assert released() != before


def test_a_touched_moved_or_renamed_source_and_dataset_rerun_no_stage(source, cli, photo_folder):
    path, options, _ = source
    dataset = shutil.copytree(photo_folder, Path("photos"))
    first = cli(path, *options, "--dataset", dataset)
    assert {"convert", "verify", "evaluate"} <= stages_run(first)

    for file in (*Path("mine").rglob("*"), *dataset.rglob("*")):
        file.touch()
    assert stages_run(cli(path, *options, "--dataset", dataset)) == set()

    Path("elsewhere").mkdir()
    moved = cli(path.rename(f"elsewhere/new{path.suffix}"), *options, "--dataset", dataset.rename("elsewhere/pictures"))
    assert stages_run(moved) == set()
    assert moved.json["evaluate"] == first.json["evaluate"] | {"dataset": "pictures (local folder)"}
    assert not re.search(r"\bmine\b|photos \(local|\./photos", Path("releases/new/README.md").read_text())


def test_a_photo_that_changed_in_place_is_noticed(evaluate, photo_folder):
    dataset = shutil.copytree(photo_folder, Path("photos"))
    first, (small, *_, large) = evaluate(dataset), sorted(dataset.glob("*/*"), key=lambda path: path.stat().st_size)
    overwrite(large, lambda path: path.write_bytes(small.read_bytes().ljust(path.stat().st_size, b"\0")))
    assert evaluate(dataset).json["fingerprint"] != first.json["fingerprint"]


def test_the_card_and_the_labels_beside_a_source_are_part_of_it(cli, micro_release):
    folder = shutil.copytree(micro_release, Path("mine"))
    for licence, more in (("mit", []), ("isc", []), ("zlib", ["--in-chans", "1"])):
        (folder / "README.md").write_text(f"---\nlicense: {licence}\n---\n")
        assert cli(folder, "--skip", "evaluate", *more).status == 0
        release = json.loads(Path("releases", "mine-1ch" if more else "mine", "release.json").read_bytes())
        assert release["license"]["id"] == licence

    photos.write(Path(), {"names.txt": b"oak\nelm\nash\n"})
    first = Path(cli(classifier(Path("three.param").absolute()), "--labels", "names.txt").json["folder"])
    for names in ("oak\nelm\nash\n", "ash\nelm\noak\n"):
        overwrite(first / "labels.txt", lambda path, names=names: path.write_text(names))
        assert Path(cli(first, "--out", "again").json["folder"], "labels.txt").read_text() == names


def test_a_file_that_is_rewritten_at_once_is_changed(tmp_path):
    path = tmp_path / "file"
    for number in range(20):
        path.write_bytes(bytes([number]))
        recorded = File.at(path)
        overwrite(path, lambda path: path.write_bytes(b"x"))
        assert not recorded.is_unchanged()


# These move, schedule or show results, and shape none.
_PLUMBING = {"click", "filelock", "loky", "pathspec", "psutil", "pydantic_core", "ray", "rich", "tenacity"}


def test_every_library_that_shapes_a_result_is_in_the_key():
    nodes = [node for path in resources.PACKAGE.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imported = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - _PLUMBING - {"pipeline"}
    installed = packages_distributions()
    libraries = {installed[module][0].lower() for module in imported & installed.keys()}
    assert len(libraries) > 15
    assert libraries - cache.versions().keys() == set()

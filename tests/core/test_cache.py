import hashlib
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.core import cache, files
from pipeline.core.files import File


@pytest.fixture
def step(empty_cache):
    def run(inputs, refresh=False):
        def build(work):
            run.builds += 1
            time.sleep(0.01)
            (work / "out").write_text("made")
            return File.at(work / "out")

        return cache.Cache(refresh=refresh).step("step", inputs, File, build)

    run.builds = 0
    return run


def test_only_new_inputs_new_versions_or_refresh_build_again(step, monkeypatch):
    assert step(1) == step(1)
    assert step.builds == 1
    step(2)
    step(1, refresh=True)
    monkeypatch.setattr(cache, "versions", lambda: {"torch": "99"})
    step(1)
    assert step.builds == 4


def test_a_file_counts_by_its_content(step, tmp_path):
    for name, content in (("a", "same"), ("b", "same"), ("a", "other")):
        (tmp_path / name).write_text(content)
        step(File.at(tmp_path / name))
    assert step.builds == 2


@pytest.mark.parametrize(
    ("damage", "builds"),
    [
        (lambda path: path.unlink(), 2),
        (lambda path: (path.write_text("evil"), os.utime(path, (1, 1))), 2),
        (lambda path: (path.parents[1] / "record.json").write_text('{"pa'), 2),
        (lambda path: os.utime(path, (1, 1)), 1),  # as after restoring a CI cache
    ],
)
def test_a_damaged_entry_is_built_again(damage, builds, step):
    damage(step(1).path)
    assert (step(1).path.read_text(), step.builds) == ("made", builds)


def test_concurrent_callers_build_once(step):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(step, [1] * 4))) == 1
    assert step.builds == 1


@pytest.mark.parametrize("size", [0, 1, 16, 100])
def test_a_copy_in_parts_has_the_content_and_the_hash_of_the_whole(size, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK", 8)
    (tmp_path / "a").write_bytes(content := bytes(range(size)))
    assert files.copy_and_hash(tmp_path / "a", tmp_path / "b") == hashlib.sha256(content).hexdigest()
    assert (tmp_path / "b").read_bytes() == content

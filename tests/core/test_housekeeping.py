from concurrent.futures import ThreadPoolExecutor
from threading import Event

from pipeline.core import housekeeping
from pipeline.core.cache import Cache
from pipeline.core.files import File
from tests.support import micro, photos


def use(name, refresh=False):
    def build(work):
        (work / name).write_bytes(bytes(100_000))
        return File.at(work / name)

    return Cache(refresh=refresh).step("test", name, File, build)


def kept(cache):
    return sorted(path.name for path in cache.glob("steps/test/*/files/*"))


def test_the_least_recently_used_go_first(empty_cache, monkeypatch):
    monkeypatch.setenv("PIPELINE_CACHE_GB", "0.00035")
    for name in "abcad":
        with housekeeping.in_use():
            use(name)
    assert kept(empty_cache) == ["a", "c", "d"]


def test_what_a_running_process_uses_stays(empty_cache, monkeypatch):
    use("old")
    use("shared")
    monkeypatch.setenv("PIPELINE_CACHE_GB", "0")
    working, finish = Event(), Event()

    def other():
        with housekeeping.in_use():
            use("shared")
            working.set()
            finish.wait(20)

    with ThreadPoolExecutor() as pool:
        pool.submit(other)
        working.wait(20)
        housekeeping.report(clean=True)
        during = kept(empty_cache)
        finish.set()
    assert (during, kept(empty_cache)) == (["shared"], [])


def test_a_refresh_takes_no_file_from_a_running_process(empty_cache):
    with housekeeping.in_use():
        theirs = use("a")
        ours = use("a", refresh=True)
    assert (ours.path != theirs.path, File.at(theirs.path)) == (True, theirs)
    with housekeeping.in_use():
        assert use("a", refresh=True).path == theirs.path


def test_cleaning_removes_all_of_ours_and_nothing_else(command, cli, empty_cache, photo_folder):
    theirs = {"notes.txt": b"a", "pixels/holiday.png": b"b", f"steps/runs/{'0' * 32}/metrics": b"c"}
    photos.write(empty_cache, theirs)
    assert cli(micro.NAME, "--dataset", photo_folder).status == 0
    size = command("cache").json["bytes"]
    assert size > 1_000_000
    assert command("cache", "--clean").json == {"ok": True, "path": str(empty_cache), "bytes": 0, "freed": size}
    left = [
        path for path in empty_cache.rglob("*") if path.is_file() and path.stat().st_size and path.suffix != ".lock"
    ]
    assert {str(path.relative_to(empty_cache)): path.read_bytes() for path in left} == theirs


def test_a_bad_limit_is_refused(cli, monkeypatch):
    monkeypatch.setenv("PIPELINE_CACHE_GB", "20GB")
    assert "PIPELINE_CACHE_GB cannot be '20GB'" in cli(micro.NAME).stderr

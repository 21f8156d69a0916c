"""hubship as users get it: installed outside the checkout, and in processes of its own. CI runs these on 3.15 too."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from pipeline.core import extras
from tests.support import ncnn_files, outside, slow, variants

TINY = "swin_tiny_patch4_window7_224"
# Each line of progress starts in one of these ways, so any other line is a library's.
PROGRESS = re.compile(
    r"(source|format|dataset): .*|[a-z ]+( \.\.\.|: cached|: ok)|  (\d+ of \d+ photos|fp32 reran \d+ close) .*"
)


def install(requirement, site):
    outside.python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, requirement)
    return site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder into which the wheel is installed."""
    folder = tmp_path_factory.mktemp("wheel")
    outside.python("-m", "build", "--no-isolation", "--outdir", folder, outside.ROOT)  # by way of the sdist
    return install(next(folder.glob("*.whl")), folder / "site")


@pytest.fixture
def hubship(site, hub):
    """Calls the installed command."""
    environment = {"PYTHONPATH": str(site)}
    return lambda *args: subprocess.run(
        [site / "bin" / "hubship", *map(str, args)], env=os.environ | environment, capture_output=True, text=True
    )


def noise(stderr):
    return [line for line in stderr.splitlines() if not PROGRESS.fullmatch(line)]


@pytest.mark.parametrize("origin", slow.but(["wheel", "git"], "wheel"))
def test_an_install_outside_the_checkout_runs_the_main_job(origin, site, hub, tmp_path):
    outside.mirror(hub, f"timm/{TINY}.ms_in1k")
    if origin == "git":
        if not (outside.ROOT / ".git").exists():
            pytest.skip("not a git checkout")
        site = install(f"git+{outside.ROOT.as_uri()}", tmp_path / "site")

    where = outside.python(
        "-c", "from pipeline.core import resources; print(resources.MODEL_CARDS)", PYTHONPATH=str(site)
    )
    assert Path(where.stdout.strip()) == site.resolve() / "pipeline" / "model_cards"
    args = ("run", TINY, "--dataset", "samples", "--refresh", "--json")
    result = json.loads(outside.python("-m", "pipeline", *args, PYTHONPATH=str(site)).stdout)
    assert result["evaluate"]["top1_correct"] >= 16
    assert Path(result["folder"], "README.md").is_file()


@outside.needs_photos
def test_the_command_scores_swin_t_and_prints_only_its_own_words(hubship, hub, empty_cache):
    outside.mirror(hub, f"timm/{TINY}.ms_in1k")
    done = hubship("run", TINY, "--dataset", outside.PHOTOS)
    assert (done.returncode, noise(done.stderr)) == (0, [])
    assert "191 of 200 photos" in done.stdout
    assert f"\n  hubship push releases/{TINY}.ms_in1k --repo NS/NAME\n" in done.stdout


def test_exports_print_no_warning_and_no_exit_noise(hubship, tmp_path):
    variants.saved(tmp_path / "model", *variants.NATIVE["resnet basic"][1:])
    done = hubship("run", "model", "--skip", "evaluate", "--export", ",".join(outside.EXPORTS))
    assert (done.returncode, noise(done.stderr)) == (0, [])
    assert Path("releases/model/ncnn/model.bin").is_file()


def test_the_command_names_itself_and_keeps_the_exit_status(hubship):
    assert hubship("--help").stdout.startswith("Usage: hubship ")
    assert outside.python("-m", "pipeline", "--help").stdout.startswith("Usage: python -m pipeline ")
    failed = hubship("inspect", "absent.log")
    assert (failed.returncode, "absent.log" in failed.stderr) == (2, True)


# Each call starts another kind of child: decoders with pnnx and ncnn's runtime, that runtime alone, and timm's listers.
UNGUARDED = """
import sys, loky, pipeline
print("started", flush=True)
result = pipeline.run("model", dataset=sys.argv[1], export="ncnn", harder_photos=True)
print(result.evaluate.images, result.export[0].ok, len(pipeline.read_ncnn("up.param").layers) > 1)
loky.cpu_count = lambda: 2
print(len(pipeline.list_models()) > 1000)
"""


def test_a_script_without_a_main_guard_runs_once_and_quietly(site, hub, many_photos, tmp_path, empty_cache):
    variants.saved(tmp_path / "model", *variants.NATIVE["resnet basic"][1:])
    ncnn_files.upscaler(tmp_path / "up.param")
    Path("script.py").write_text(UNGUARDED)
    done = outside.python("script.py", many_photos, PYTHONPATH=str(site))
    assert (done.stdout, done.stderr) == ("started\n160 True True\nTrue\n", "")


@outside.needs_3_14
def test_a_script_without_a_main_guard_starts_ray(site, hub, tmp_path, empty_cache):
    variants.saved(tmp_path / "model", *variants.NATIVE["resnet basic"][1:])
    call = "pipeline.run('model', skip=['evaluate'], ray='local')"
    Path("script.py").write_text(f"import pipeline\nprint('started', flush=True)\nprint({call}.ok)")
    assert outside.python("script.py", PYTHONPATH=str(site)).stdout == "started\nTrue\n"


@pytest.mark.parametrize(
    ("extra", "args"),
    [
        ("onnx", ["run", "resnet18", "--export", "onnx"]),
        ("ray", ["run", "resnet18", "--ray", "local"]),
        ("keras", ["run", "m.h5"]),
        ("keras", ["inspect", "m.h5"]),
        ("keras", ["collect", "m.h5", "--out", "kept"]),
    ],
)
def test_on_3_15_an_option_says_how_to_get_3_14_before_any_work(extra, args, command, hub, monkeypatch):
    if outside.ON_3_14:
        monkeypatch.setattr(extras, "sys", type("sys", (), {"version_info": (3, 15, 0)}))
        monkeypatch.setattr(extras, "find_spec", lambda name: None)
    Path("m.h5").touch()
    run = command(*args)
    assert (run.status, hub.requests) == (2, [])
    assert "needs Python 3.14" in run.json["error"]["cause"]
    assert re.search(rf'python3.14 -m venv.*pip install ".\[{extra}\]"', run.json["error"]["remedy"])


@pytest.mark.parametrize(("required", "outcome"), [("1", pytest.fail.Exception), ("", pytest.skip.Exception)])
def test_a_model_that_does_not_download_fails_ci_and_is_skipped_elsewhere(required, outcome, hub, monkeypatch):
    monkeypatch.setattr(outside, "_REAL", dict(os.environ))  # the loopback Hub, which lacks it
    monkeypatch.setenv("TESTS_REQUIRE_MODELS", required)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match="cannot be downloaded") as raised:
        outside.download("timm/absent")
    assert raised.type is outcome

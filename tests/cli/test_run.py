import dataclasses
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import pipeline
from pipeline.cli import main
from pipeline.models import families
from pipeline.models.families import swin
from tests.support import micro, outside


def imported(*args):
    done = outside.python("-X", "importtime", "-m", "pipeline", *args)
    return done, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    done, modules = imported("run", "--help")
    assert "--dry-run" in done.stdout
    assert "click" in modules
    assert not modules & {"torch", "huggingface_hub", "pydantic"}


def test_a_second_run_imports_no_torch_and_touches_no_file(cli, hub, token, photo_folder, claims_ten):
    args = (micro.BARE, "--dataset", photo_folder, "--config", claims_ten)
    first = cli(*args).json
    stamps = {path: path.stat().st_ctime_ns for path in Path(first["folder"]).iterdir()}
    done, modules = imported("run", *args, "--json")
    nothing_new = {"publish": first["publish"] | {"changed": False}, "changes": first["changes"] | {"added": []}}
    assert json.loads(done.stdout) == first | nothing_new
    assert not modules & {"torch", "timm", "transformers", "datasets"}
    assert {path: path.stat().st_ctime_ns for path in Path(first["folder"]).iterdir()} == stamps


def test_pushing_what_a_dry_run_built_imports_no_torch(cli, hub, token, empty_cache):
    assert cli(micro.NAME, "--skip", "evaluate", "--dry-run").status == 0
    done, modules = imported("run", micro.NAME, "--skip", "evaluate", "--json")
    assert json.loads(done.stdout)["publish"]["changed"]
    assert "torch" not in modules


def test_without_a_token_the_run_ends_with_a_summary_and_how_to_push(hub, photo_folder):
    done = CliRunner().invoke(main, ["run", micro.BARE, "--dataset", str(photo_folder)])
    assert (done.exit_code, hub.writes) == (0, [])
    assert f"{micro.BARE} is {micro.NAME} at commit {'a' * 40}" in done.stderr
    for words in ("weights    ok", "top-1 50.0% (95% interval 25.4 to 74.6)", f"releases/{micro.NAME}", "To push it"):
        assert words in done.stdout


def test_a_failed_check_publishes_nothing_and_leaves_no_folder(cli, hub, token, empty_cache, monkeypatch):
    wrong = dataclasses.replace(swin.FAMILY, config=lambda model: swin.config(model) | {"layer_norm_eps": 1e-6})
    monkeypatch.setitem(families.known(), "swin", wrong)
    for _ in range(2):  # the failure must not be cached as a pass
        run = cli(micro.NAME, "--skip", "evaluate")
        assert (run.status, run.json["ok"], run.json["folder"], hub.writes) == (1, False, None, [])
        assert [check["name"] for check in run.json["verify"]["checks"] if not check["ok"]] == ["features"]
        assert "first divergence at stage 1" in run.stderr
        assert not Path("releases").exists()


def test_one_failing_source_does_not_stop_the_others(cli):
    Path("model.yaml").write_text(f"source: {micro.NAME}\nout: from recipe\n")
    run = cli("swin_micor", "model.yaml", "--skip", "evaluate")
    assert (run.status, [line["ok"] for line in run.lines]) == (2, [False, True])
    assert "Did you mean swin_micro" in run.stderr
    assert Path("from recipe", micro.NAME, "release.json").is_file()


def test_several_sources_never_share_a_repo(cli, hub, token):
    Path("shared.yaml").write_text("publish: {repo: team/swin}")
    run = cli(micro.NAME, micro.NAME_22K, "--skip", "evaluate", "--config", "shared.yaml")
    assert (run.status, [line["ok"] for line in run.lines], hub.requests) == (2, [False, False], [])


def test_until_stops_early(cli):
    run = cli(micro.NAME, "--until", "verify")
    assert (run.status, run.json["folder"], run.json["evaluate"]) == (0, None, None)
    assert run.json["verify"]["max_logit_diff"] < 1e-5
    assert run.json["skipped"] == dict.fromkeys(["evaluate", "card", "publish"], "the run stops after verify")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["resnet18d", "--format", "transformers"], "Transformers' ResNet lacks"),
        (["missing.yaml"], "Cannot read the recipe missing.yaml"),
        ([micro.NAME, "--until", "upload"], "no stage named upload"),
        ([micro.NAME, "--skip", "verify"], "verify cannot be skipped"),
        ([micro.NAME, "--limit", "ten"], "whole number"),
        ([micro.NAME, "--device", "cuda:99"], "PyTorch sees"),
        ([micro.NAME, "--dataset", "no/such/folder"], "neither a folder nor a preset"),
    ],
)
def test_bad_input_is_status_2_before_any_download(args, cause, cli, hub):
    run = cli(*args)
    assert (run.status, run.json["ok"], run.json["error"]["status"]) == (2, False, 2)
    assert cause in run.stderr
    assert not [path for _, path in hub.requests if "/models/" in path]


def test_the_api_offers_every_option_and_the_same_result(cli, photo_folder):
    from pipeline.recipe import options

    assert {option.name for option in main.commands["run"].params} - {"sources", "as_json"} == {
        option.keyword for option in options.of("run")
    }
    result = pipeline.run(micro.BARE, dataset=photo_folder, limit="all", out=Path("releases"))
    assert result.model_dump(mode="json") == cli(micro.BARE, "--dataset", photo_folder, "--limit", "all").json
    with pytest.raises(pipeline.InputError, match="no pretrained model"):
        pipeline.run("nonsense", skip=["evaluate"])
    with pytest.raises(TypeError, match="dryrun"):
        pipeline.run(micro.BARE, dryrun=True)

import logging
import traceback
from pathlib import Path

import pytest

import pipeline
from tests.support import micro, shards
from tests.support.loopback import READ_TOKEN, TRUSTED_TOKEN, WRITE_TOKEN, RefusalError


@pytest.mark.parametrize("status", [400, 401, 403, 500])
@pytest.mark.parametrize("step", ["models/timm", "whoami", "/repos/create", "/validate-yaml", "/lfs/", "/commit/"])
def test_the_token_is_found_nowhere_even_if_the_hub_echoes_it(step, status, cli, hub, monkeypatch, tmp_path, capfd):

    def echo(method, path):
        if step in path:
            raise RefusalError(status, message=f"Bad Bearer {hub.tokens[-1][1]} or {WRITE_TOKEN}")

    hub.before = echo
    for name, value in {"HF_TOKEN": WRITE_TOKEN + "\n", "PIPELINE_READ_TOKEN": READ_TOKEN + "\r\n"}.items():
        monkeypatch.setenv(name, value)
    for name, value in {"GITHUB_ACTIONS": "true", "GITHUB_OUTPUT": "out", "GITHUB_STEP_SUMMARY": "summary"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    run = cli(micro.NAME, "--skip", "evaluate")
    monkeypatch.setattr(logging.getLogger("pipeline"), "handlers", [logging.FileHandler("log")])
    with pytest.raises(pipeline.ServiceError) as caught:
        pipeline.run(micro.NAME, skip=["evaluate"])
    assert run.status == 3
    assert "canary" not in str([run, traceback.format_exception(caught.value), capfd.readouterr()])
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"canary" in path.read_bytes()]


@pytest.fixture
def trusted(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._auth._OIDC_TOKEN_CACHE", None)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", f"{hub.url}/actions/id-token")
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "canaryRunner")
    monkeypatch.setenv("HF_OIDC_RESOURCE", "team/swin")
    hub.trusted = "team/swin"
    return hub.add("team/swin", {}, private=True)


@pytest.mark.parametrize("variable", ["HF_TOKEN", "PIPELINE_READ_TOKEN"])
def test_a_trusted_publisher_reads_a_gated_dataset_with_another_token(
    variable, cli, hub, trusted, labelled, claims_ten, monkeypatch
):
    monkeypatch.setenv(variable, READ_TOKEN + "\n")
    hub.add("datasets/team/photos", {"test.parquet": shards.parquet(*labelled)}, gated=True)
    run = cli(micro.NAME, "--dataset", "team/photos", "--config", claims_ten, "--tag", "v1")
    assert (run.status, run.json["publish"]["commit"], trusted.tags) == (0, trusted.head, {"v1": trusted.head})
    assert {token for path, token in hub.tokens if "team/swin" in path} == {TRUSTED_TOKEN}
    assert {token for path, token in hub.tokens if "team/photos" in path or "timm/" in path} == {READ_TOKEN}
    assert "canary" not in str([run, trusted.files, [path.read_bytes() for path in Path(run.json["folder"]).iterdir()]])


def test_a_trusted_publisher_updates_its_pull_request(command, trusted, micro_release, other_release):
    assert [command("push", folder, "--pr").status for folder in (micro_release, other_release)] == [0, 0]
    assert [len(pull.commits) for pull in trusted.pulls] == [2]


def test_a_trusted_publishers_mistakes_are_explained(command, hub, trusted, micro_release):
    assert "cannot write to team/other" in command("push", micro_release, "--repo", "team/other").stderr
    hub.trusted = None
    assert "name this workflow as a trusted publisher" in command("push", micro_release).stderr

import shlex
import shutil
from pathlib import Path

import pytest
import transformers

import pipeline
from tests.support import faults, micro, variants
from tests.support.faults import FAULTS


@pytest.fixture
def theirs(hub, micro_release):
    """A conversion by somebody else, which has no release.json."""
    return shutil.copytree(micro_release, Path("theirs"), ignore=shutil.ignore_patterns("release.json"))


def failed(run):
    return {check["name"]: check["detail"] for check in run.json["checks"] if not check["ok"]}


def test_a_good_repo_passes_as_transformers_itself_saves_it(command, hub, theirs):
    model = transformers.AutoModelForImageClassification.from_pretrained(theirs)
    model.save_pretrained("resaved", max_shard_size="200KB")
    shutil.copy(theirs / "preprocessor_config.json", "resaved")
    hub.add("them/swin", {path.name: path.read_bytes() for path in Path("resaved").iterdir()})
    run = command("verify", "them/swin", "--against", micro.BARE)
    assert (run.status, run.json["ok"], len(run.json["checks"])) == (0, True, 5)
    assert (run.json["source"], run.json["source_revision"]) == (micro.NAME, "a" * 40)
    assert {method for method, _ in hub.requests} <= {"GET", "HEAD"}


@pytest.mark.parametrize(("model", "source"), [("timm", "native"), ("native", "native"), ("timm", micro.NAME)])
def test_either_side_may_have_either_format(model, source, hub, theirs):
    folders = {"native": theirs, "timm": pipeline.run(micro.NAME, format="timm", skip=["evaluate"]).folder}
    assert [check.ok for check in pipeline.verify(folders[model], folders.get(source, source)).checks] == [True] * 5

    faulty = shutil.copytree(folders[model], Path("faulty"))
    faults.weights(lambda tensors: {key: -t for key, t in tensors.items() if t.shape == (1000,)})(faulty)
    with pytest.raises(pipeline.CheckError, match=r"weights \(changes answers\), features .*, pipeline"):
        pipeline.verify(faulty, folders.get(source, source))


@pytest.mark.parametrize("name", ["squash", "shuffled labels", "key biases zeroed", "placeholder labels"])
def test_changed_answers_are_counted(name, command, evaluate, theirs, photo_folder):
    FAULTS[name][0](theirs)
    run = command("verify", theirs, "--against", micro.NAME, "--dataset", photo_folder)
    ours, original = (evaluate(photo_folder, "--labels", "imagenet-1k", model=m).rows for m in (theirs, micro.NAME))
    by_index = sum(a["top1"] != b["top1"] for a, b in zip(ours, original, strict=True))
    assert (run.status, run.json["answers"]["images"]) == (1, 12)
    assert run.json["answers"]["changed"] == (12 if name == "shuffled labels" else by_index)
    assert bool(by_index) == (name == "squash")


def test_a_wrong_processor_is_explained(command, theirs):
    faults.processor(size={"height": 64, "width": 64}, resample=2)(theirs)
    assert failed(command("verify", theirs, "--against", micro.NAME))["processor"].startswith(
        "it squashes the whole photo to 64x64, where the source resizes the shortest edge to 71 and crops the central "
        "64x64; it resizes with the bilinear filter, where the source resizes with the bicubic filter"
    )


def test_another_network_fails_without_a_crash(command, theirs):
    variants.saved(Path("other"), *variants.NATIVE["resnet basic"][1:])
    run = command("verify", theirs, "--against", "other")
    assert (run.status, failed(run)["weights"]) == (1, "one is a Swin Transformer, the other a ResNet")
    assert (run.json["another_model"], run.json["possible_origins"]) == (True, [])


def on_the_hub(hub, name, folder):
    return hub.add(name, {path.name: path.read_bytes() for path in folder.iterdir()})


def test_another_tag_is_called_another_model_and_gets_no_pull_request(command, hub, theirs):
    on_the_hub(hub, "them/swin", theirs)
    micro.serve(hub, micro.MORE[0], micro.randomised(micro.BARE, seed=5))
    run = command("verify", "them/swin", "--against", micro.MORE[0])
    error = run.json["error"]
    assert (run.status, run.json["another_model"], "this is another model" in error["cause"]) == (1, True, True)
    assert sorted(run.json["possible_origins"]) == sorted(
        [micro.NAME, *micro.MORE[1:]]
    )  # not the one of 21,841 classes
    assert all(tag in error["remedy"] for tag in run.json["possible_origins"])
    assert "--pr" not in run.stderr
    assert command("verify", "them/swin", "--against", micro.NAME).status == 0


def test_two_versions_are_sent_to_compare(command, micro_release, other_release, photo_folder):
    run = command("verify", other_release, "--against", micro_release, "--dataset", photo_folder)
    remedy = run.json["error"]["remedy"]
    assert (run.status, run.json["another_model"], " run " in remedy) == (1, True, False)
    assert remedy.endswith(shlex.join(map(str, ["compare", micro_release, other_release, "--dataset", photo_folder])))


@pytest.mark.parametrize(
    "fault",
    [
        FAULTS["q and k swapped"][0],
        faults.weights(lambda t: {k: v.bfloat16().float() for k, v in t.items() if v.is_floating_point()}),
    ],
)
def test_a_faulty_copy_still_gets_a_pull_request(fault, command, hub, theirs):
    fault(theirs)
    on_the_hub(hub, "them/swin", theirs)
    run = command("verify", "them/swin", "--against", micro.NAME)
    assert (run.status, run.json["another_model"]) == (1, False)
    assert "--repo them/swin --pr" in run.json["error"]["remedy"]


TRAP = "import pathlib; pathlib.Path('ran').touch()"
AUTO_MAP = {"AutoConfig": "trap.C", "AutoModelForImageClassification": "trap.M", "AutoImageProcessor": "trap.P"}


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"auto_map": AUTO_MAP}, 0),
        ({"auto_map": AUTO_MAP, "model_type": "own"}, 2),
        ({"attn_implementation": "kernels-community/trap"}, 0),
        ({"_attn_implementation_internal": "kernels-community/trap"}, 0),
        ({"custom_pipelines": {"image-classification": {"impl": "trap.P", "pt": ["AutoModel"]}}}, 1),
        ({"quantization_config": {"quant_method": "mxfp4"}}, 2),
        ({"pretrained_cfg": {}, "architecture": "resnet18", "model_args": {"checkpoint_path": "trap.pth"}}, 2),
        ({"pretrained_cfg": {}, "architecture": "hf-hub:them/trap"}, 2),
    ],
)
def test_no_code_of_the_repo_or_the_hub_is_run(fields, status, command, hub, theirs):
    (theirs / "trap.py").write_text(TRAP)
    faults.config(**fields)(theirs)
    assert command("verify", theirs, "--against", micro.NAME).status == status
    assert not Path("ran").exists()
    assert not [request for request in hub.requests if "trap" in str(request)]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (("missing/folder/x", "--against", micro.NAME), "is not a folder"),
        (("theirs", "--against", "swin_mirco"), "no pretrained model named"),
        (("theirs", "--against", micro.NAME, "--revision", "v1"), "has no revisions"),
    ],
)
def test_bad_input(args, cause, command, theirs):
    run = command("verify", *args)
    assert (run.status, run.json["ok"]) == (2, False)
    assert cause in run.json["error"]["cause"]

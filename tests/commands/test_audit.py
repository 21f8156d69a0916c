import shutil
from pathlib import Path

import pytest
import transformers

import pipeline
from tests.support import faults, micro, variants
from tests.support.faults import FAULTS


@pytest.fixture
def theirs(hub, micro_release):
    return shutil.copytree(micro_release, Path("theirs"))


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

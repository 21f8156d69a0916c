import io
import json
import re
import shlex
import shutil
import statistics
import tomllib
from functools import partial
from pathlib import Path

import pytest
import timm
import torch
from click.testing import CliRunner
from PIL import Image

from pipeline import recipe
from pipeline.cli import main
from pipeline.evaluation.records import Score
from pipeline.stages.records import Result
from tests.support import micro, ncnn_files, outside, photos
from tests.support.outside import ROOT

PAGES = {path: path.read_text() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))}
REFERENCE = PAGES[ROOT / "docs" / "reference.md"]
PARAMETERS = [parameter for command in main.commands.values() for parameter in command.params]


def examples(language):
    return [block for text in PAGES.values() for block in re.findall(rf"```{language}\n(.*?)```", text, re.S)]


def test_the_reference_has_every_option_and_field():
    options = [name for option in PARAMETERS for name in option.opts if name.startswith("--")]
    names = [*options, *Result.model_fields, *Score.model_fields]
    assert [name for name in names if not re.search(rf"`{name}[ `]", REFERENCE)] == []


@pytest.mark.parametrize("text", examples("yaml"))
def test_a_recipe_example_is_valid_and_changes_something(text, tmp_path):
    (tmp_path / "example.yaml").write_text(text)
    assert recipe.load([tmp_path / "example.yaml"], {}) != recipe.load([], {})


@pytest.fixture
def workspace(hub, token, photo_folder, micro_release):
    """All that the examples name. The micro model stands in for every Swin."""
    shutil.copytree(photo_folder, "photos")
    shutil.copy(next(photo_folder.glob("*/*")), "photo.jpg")
    hub.namespaces.add("my-team")
    files = {path.name: path.read_bytes() for path in micro_release.iterdir()}
    hub.add("my-team/swin-tiny", files)
    squashing = json.loads(files["preprocessor_config.json"]) | {"size": {"height": 64, "width": 64}}
    theirs = {name: files[name] for name in ("config.json", "model.safetensors")}
    hub.add(
        "microsoft/swin-tiny-patch4-window7-224", theirs | {"preprocessor_config.json": json.dumps(squashing).encode()}
    )
    for seed, name in enumerate(["upscaler", "sharper"]):
        ncnn_files.upscaler(Path(f"{name}.param"), seed)
    # Photos with the lowest scores are cats and those with the highest are dogs, so the model counts as trained.
    ranked = sorted(map(photos.encoded, range(30)), key=partial(dogness, micro.randomised(micro.BARE, num_classes=2)))
    names = [f"pets/{split}/{pet}/{n}.jpg" for pet in ("cat", "dog") for split in ("train", "val") for n in range(5)]
    photos.write(Path(), dict(zip(names, ranked[:10] + ranked[-10:], strict=True)))
    train(0)


def dogness(model, photo):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        return model(transform(Image.open(io.BytesIO(photo)))[None]).diff().item()


def train(epoch):
    Path("runs/pets").mkdir(parents=True, exist_ok=True)
    Path("runs/pets/args.yaml").write_text(f"model: {micro.BARE}\nclass_map: ''")
    with Path("runs/pets/summary.csv").open("a") as log:
        log.write(f"epoch,train_loss,eval_top1\n{epoch},1.5,{60 + epoch}\n")
    model = micro.randomised(micro.BARE, num_classes=2)
    threshold = statistics.median(dogness(model, path.read_bytes()) for path in Path("pets/val").glob("*/*"))
    state = model.state_dict()
    state["head.fc.bias"] += torch.tensor([threshold, 0]) + epoch
    torch.save({"epoch": epoch, "state_dict": state}, f"runs/pets/checkpoint-{epoch}.pth.tar")


def small(text):
    return re.sub(r"swin_(tiny|base)\w*(\.ms_\w+)?", lambda found: micro.NAME if found[2] else micro.BARE, text)


# What needs a cluster or a large model is only parsed. `commands/test_compare.py` runs the birds.
_NOT_RUN = re.compile(r"--ray|birds|darknet53|dinov3")


@pytest.mark.parametrize(
    "page", [path for path in PAGES if "\npython -m pipeline" in PAGES[path]], ids=lambda p: p.stem
)
def test_a_page_s_commands_run_in_their_order(page, workspace):
    if not outside.ON_3_14 and re.search(r"--export onnx|formats: \[onnx", PAGES[page]):
        pytest.skip(outside.NEEDS_3_14)
    for text in re.findall(r"such as `(\S+)`:\n\n```yaml\n(.*?)```", PAGES[page], re.S):
        photos.write(Path(), {text[0]: small(text[1]).encode()})
    Path("few.yaml").write_text("evaluate.min_images: 10")
    lines = "".join(re.findall(r"```sh\n(.*?)```", PAGES[page], re.S)).replace("\\\n", "").splitlines()
    for line in (line for line in lines if line.startswith("python -m pipeline")):
        name, *args = shlex.split(small(line), comments=True)[3:]
        main.commands[name].make_context(name, list(args))
        if "--tag v2" in line:
            train(1)
        if name == "run":
            args += ["--config", "few.yaml", *(["--dataset", "photos"] if "--dataset" not in args else [])]
        if not _NOT_RUN.search(line):
            done = CliRunner().invoke(main, [name, *args], catch_exceptions=False)
            assert done.exit_code == ("ends with status 1" in line), f"{line}\n{done.stderr}"


@pytest.mark.parametrize("code", examples("python"))
def test_a_python_example_runs(code, workspace, capsys):
    exec(small(code), {})
    assert capsys.readouterr().out


def test_links_between_pages_lead_somewhere():
    def exists(page, path, anchor):
        target = (page.parent / path).resolve() if path else page
        titles = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.M)
        return (
            anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
            if anchor
            else target.exists()
        )

    links = [(page, *link) for page, text in PAGES.items() for link in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", text)]
    assert len(links) > 50
    assert [link for link in links if not exists(*link)] == []


def test_the_pinned_versions_are_the_lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [item for items in project["optional-dependencies"].values() for item in items]
    bounds = {item.partition(";")[0].replace(">=", "==") for item in project["dependencies"] + extras if ">=" in item}
    assert set((ROOT / "constraints.txt").read_text().splitlines()[1:]) == bounds
    assert project["requires-python"] == ">=" + (ROOT / ".python-version").read_text().strip()

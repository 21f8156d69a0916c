"""Past each stated limit the refusal comes within a cap on memory and time."""

import gzip
import json
import shutil
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.core import limits
from tests.support import micro, ncnn_files, outside

ZEROS = 201  # megabytes, and so just past what any archive may hold

_CAPPED = """
import resource, sys, time
from pathlib import Path
from types import SimpleNamespace
import pipeline
from pipeline import recipe
from pipeline.evaluation.pixels import decoding
from pipeline.evaluation.photos import webdataset
from pipeline.sources import label_file

resource.setrlimit(resource.RLIMIT_DATA, (1_000_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20,) * 2)
for call in sys.argv[1:]:
    try:
        print(eval(call))
    except pipeline.InputError as error:
        print(error.cause)
"""


def _png(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + chunk(b"IDAT", b"")
    )


def test_files_past_their_limits(tmp_path):
    (tmp_path / "huge.png").write_bytes(_png(30_000, 30_000))
    with (tmp_path / "heavy.jpg").open("wb") as sparse:
        sparse.truncate(limits.MAX_PHOTO_BYTES + 1)
    (tmp_path / "labels.txt").write_text("a\n" * 9_000_000)
    (tmp_path / "line.log").write_text("Epoch: [0] " * 1_000_000)
    (tmp_path / "bomb.log.gz").write_bytes(gzip.compress(bytes(10**6)) * 5000)
    (tmp_path / "recipe.yaml").write_text("# " * 40_000)
    member = tarfile.TarInfo("a.jpg")
    member.size = 10**9
    (tmp_path / "bomb.tar.gz").write_bytes(gzip.compress(member.tobuf()) + gzip.compress(bytes(10**6)) * 1000)
    ncnn_files.save(tmp_path / "many.param", "7767517\n2000000000 2000000000\n")
    ncnn_files.upscaler(tmp_path / "heavy.param", text=ncnn_files.UPSCALER.replace("6=60", "6=1200000000"))
    ncnn_files.upscaler(tmp_path / "padded.param", text=ncnn_files.UPSCALER.replace("1=3 ", "1=3 4=99999 "))
    cases = {
        "decoding.check_header('it', Path('huge.png'))": "exceeds limit",
        "decoding.content('it', Path('heavy.jpg'))": "over 1 GB",
        "label_file.resolve('labels.txt')": "over 1,000,000 classes",
        "pipeline.inspect('line.log')": "a line of over 10 MB",
        "pipeline.inspect('bomb.log.gz')": limits.TOO_DENSE,
        "recipe.load([Path('recipe.yaml')], {})": "over 64 KB",
        "webdataset.index(SimpleNamespace(name='it'), 'bomb', Path('bomb.tar.gz'))": limits.TOO_DENSE,
        "pipeline.inspect('many.param')": "more than 20,000 layers",
        "pipeline.inspect('heavy.param')": "within the layer conv2",
        "pipeline.inspect('padded.param').ncnn.problem": "pads by over 4096",
    }
    said = outside.python("-c", _CAPPED, *cases, cwd=tmp_path, OPENBLAS_NUM_THREADS="1").stdout.splitlines()
    assert [line for line, wanted in zip(said, cases.values(), strict=True) if wanted not in line] == []


def test_a_checkpoint_or_parquet_file_that_unpacks_too_far(evaluate):
    with zipfile.ZipFile("bomb.pth", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", bytes(ZEROS * 10**6))
    with pytest.raises(pipeline.InputError, match=limits.TOO_DENSE):
        pipeline.inspect("bomb.pth")
    table = pa.table({"image": [bytes(10**6)] * ZEROS, "label": ["tench"] * ZEROS})
    pq.write_table(table, "bomb.parquet", compression="zstd", use_dictionary=False)
    assert limits.TOO_DENSE in evaluate("bomb.parquet").stderr


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("config.json", {"num_labels": 10**9}),
        ("preprocessor_config.json", {"crop_size": {"height": 10**5, "width": 8}}),
    ],
)
def test_a_config_that_asks_for_too_much(name, change, micro_release, command):
    path = shutil.copytree(micro_release, Path("model")) / name
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    for args in (
        ["run", "--skip", "evaluate"],
        ["evaluate", "--dataset", "samples"],
        ["verify", "--against", micro.NAME],
    ):
        run = command(*args, "model")
        assert run.status == 2
        assert "hubship takes up to" in run.stderr


def test_a_class_named_size_is_no_image_size(micro_release, command):
    path = shutil.copytree(micro_release, Path("model")) / "config.json"
    names = ["size" if index == 4999 else f"class {index}" for index in range(5000)]
    maps = {"id2label": dict(enumerate(names)), "label2id": {name: index for index, name in enumerate(names)}}
    path.write_text(json.dumps(json.loads(path.read_text()) | maps))
    assert command("run", "model", "--until", "configure").status == 0

"""What someone who tampers with a release would do, written without hubship's own code."""

import hashlib
import json
from pathlib import Path

import yaml


def replace(path, old, new, count=-1):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, count))


def reseal(folder, change=lambda document: None):
    """Makes release.json list the folder as it is now, with a right outline of the card and a right checksum."""
    document = json.loads((folder / "release.json").read_bytes())
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name != "release.json"]
    document["files"] = {
        path.relative_to(folder).as_posix(): {"sha256": sha256(path.read_bytes()), "size": path.stat().st_size}
        for path in paths
    }
    _, header, body = (folder / "README.md").read_text().split("---\n", 2)
    digests = [sha256(line.rstrip().encode())[:8] for line in body.strip("\n").split("\n")]
    document["card"] = {"metadata": yaml.safe_load(header), "lines": " ".join(digests)}
    change(document)
    document["checksum"] = sha256(json.dumps(document | {"checksum": None}, sort_keys=True).encode())
    (folder / "release.json").write_text(json.dumps(document))


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def raise_on_the_card(folder, old, new):
    """Changes a score in the card's metadata, and wherever its text gives it."""
    replace(folder / "README.md", f"value: {old}\n", f"value: {new}\n")
    replace(folder / "README.md", f"{old:.1f}%", f"{new:.1f}%")


def retrain_onnx(path, change):
    """Applies `change` to each weight matrix and kernel of an ONNX file."""
    import onnx

    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if len(tensor.dims) > 1 and tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(onnx.numpy_helper.from_array(change(onnx.numpy_helper.to_array(tensor)), tensor.name))
    onnx.save(model, path)

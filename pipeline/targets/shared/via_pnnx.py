"""Convert a PyTorch model to ncnn's files with the pnnx program."""

import os
import subprocess
import tempfile
from pathlib import Path

import torch

from pipeline.core import machine_failures
from pipeline.core.errors import InputError
from pipeline.formats.ncnn import model as ncnn
from pipeline.formats.ncnn import runtime
from pipeline.formats.ncnn.layer import Layer
from pipeline.models.plain import PlainModel
from pipeline.targets.base import ExportError
from pipeline.targets.ncnn import INPUT, OUTPUT
from pipeline.targets.shared import capture


def convert(model: PlainModel, pixels: torch.Tensor, param: Path) -> None:
    """Write `param` and its `.bin`, fixed to the size of one image of `pixels`."""
    import pnnx

    # `pnnx.convert` is avoided: it ignores failures, runs the Python that it generates, and leaves files behind.
    with tempfile.TemporaryDirectory(dir=param.parent) as scratch:
        _save_for_pnnx(model, pixels[:1], Path(scratch, "model.onnx"))
        shape = ",".join(map(str, pixels[:1].shape))
        unwanted = [f"{name}={os.devnull}" for name in ("pnnxparam", "pnnxbin", "pnnxpy", "pnnxonnx", "ncnnpy")]
        command = [pnnx.EXEC_PATH, "model.onnx", f"inputshape=[{shape}]", "fp16=0", *unwanted]
        if status := subprocess.run(command, cwd=scratch, capture_output=True).returncode:
            machine_failures.raise_if_killed("pnnx", status)
            raise ExportError(f"pnnx ended with status {status}")
        try:
            converted = ncnn.read(Path(scratch, "model.ncnn.param"))
            _fix_shapes(converted, pixels[0])
        except (InputError, runtime.RefusedError) as error:
            machine_failures.raise_if_machine_failure(error)
            reason = str(error).partition("\n")[0].rpartition(": ")[2].rstrip(".")
            raise ExportError(f"pnnx wrote what ncnn cannot run ({reason})") from error
    input_layer = converted[INPUT]
    input_layer["c"], input_layer["h"], input_layer["w"] = pixels.shape[1:]
    converted.write(param)


def _save_for_pnnx(model: PlainModel, image: torch.Tensor, path: Path) -> None:
    """Write the model as ONNX, since pnnx reads no other format that PyTorch still writes."""
    from pipeline.targets.shared import for_pnnx

    program = capture.program(model, image)
    for_pnnx.rewrite(program.model)
    program.save(path, external_data=True)  # Otherwise pnnx would copy the weights in each pass over the graph.


def _fix_shapes(model: ncnn.Model, image: torch.Tensor) -> None:
    """Give each dynamic Reshape layer, in place, the fixed shape that it has for `image`.

    A Reshape that reads its shape from a second input takes a hundred times as long.
    """
    dynamic = [n for n, layer in enumerate(model.layers) if layer.type == "Reshape" and len(layer.inputs) > 1]
    if not dynamic:
        return
    with model.loaded() as loaded:
        loaded.feed({INPUT: image.numpy()})
        for index in dynamic:
            old = model.layers[index]
            model.layers[index] = new = Layer(old.type, old.name, old.inputs[:1], old.outputs)
            shape = loaded.shape(old.outputs[0])
            for axis, side in zip("whdc" if len(shape) == 4 else "whc", reversed(shape), strict=False):
                new[axis] = side
    # Drop the outputs of Split layers that only supplied those shapes.
    used = {OUTPUT, *(name for layer in model.layers for name in layer.inputs)}
    for layer in model.layers:
        if layer.type == "Split":
            layer.outputs = [name for name in layer.outputs if name in used] or layer.outputs[:1]

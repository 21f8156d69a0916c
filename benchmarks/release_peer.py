"""Release a timm model as three ONNX files and score each, as a competent script would. It verifies nothing else.

Usage: python benchmarks/release_peer.py TIMM_NAME PHOTOS
"""

import json
import multiprocessing
import os
import sys
from collections.abc import Callable
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime
import timm
import torch
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quant_pre_process, quantize_static
from onnxruntime.transformers.float16 import convert_float_to_float16
from peer import loader_for
from timm.models._hub import save_for_hf

CALIBRATION_PHOTOS = 64


class Calibration(CalibrationDataReader):
    def __init__(self, photos: torch.Tensor) -> None:
        self.inputs = ({"pixel_values": photo.numpy()} for photo in photos.split(1))

    def get_next(self) -> dict | None:
        return next(self.inputs, None)


def in_onnx_runtime(file: str) -> Callable[[torch.Tensor], torch.Tensor]:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # The loader needs the cores too.
    session = onnxruntime.InferenceSession(file, options)
    return lambda pixels: torch.from_numpy(session.run(None, {"pixel_values": pixels.numpy()})[0])


def main(name: str, photos: str) -> None:
    multiprocessing.set_start_method("fork")
    model = timm.create_model(name, pretrained=True).eval()
    Path("out").mkdir()
    save_for_hf(model, Path("out"), safe_serialization=True)
    batches = list(loader_for(model, photos))  # Each photo is decoded once.
    examples = torch.cat([pixels[:1] for pixels, _ in batches[:CALIBRATION_PHOTOS]])

    settings = {"input_names": ["pixel_values"], "dynamic_shapes": ({0: "batch"},), "verbose": False}
    torch.onnx.export(model, (examples[:2],), "out/fp32.onnx", external_data=False, **settings)
    onnx.save(convert_float_to_float16(onnx.load("out/fp32.onnx"), keep_io_types=True), "out/fp16.onnx")
    quant_pre_process("out/fp32.onnx", "prepared.onnx", skip_symbolic_shape=True)
    scheme = {"per_channel": True, "reduce_range": True, "activation_type": QuantType.QUInt8}
    quantize_static("prepared.onnx", "out/int8.onnx", Calibration(examples), QuantFormat.QDQ, **scheme)

    model.to(memory_format=torch.channels_last)
    ways = {"top1": lambda pixels: model(pixels.contiguous(memory_format=torch.channels_last))}
    ways |= {file: in_onnx_runtime(f"out/{file}.onnx") for file in ("fp32", "fp16", "int8")}
    with torch.inference_mode():
        right = {way: sum((run(x).argmax(1) == y).sum().item() for x, y in batches) for way, run in ways.items()}
    print(json.dumps({way: 100 * count / sum(len(y) for _, y in batches) for way, count in right.items()}))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])

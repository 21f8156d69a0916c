"""Every command and its API twin as whole processes, on a usual input and on one about ten times its size.

Usage: python benchmarks/commands.py PHOTOS [ROUNDS [JOB...]]

A peer is the shortest script that does the job's core with the usual library. None verifies, or writes a card.
"""

import sys
import tempfile
from pathlib import Path

import harness
import photos
from harness import Case

LOAD = "import timm, torch; m = timm.create_model('local-dir:{0}/model', pretrained=True).eval(); x = torch.rand(2, 3, 224, 224);"  # noqa: E501
FIRST, SECOND = (f"{{0}}/run/checkpoint-{epoch}.pth.tar" for epoch in range(2))
STATE = "torch.load('%s', weights_only=False)['state_dict']"

# job: the command, the call, and the peer. {0} is the folder of inputs.
JOBS = {
    "run": (
        "run {0}/model --skip evaluate",
        "run('{0}/model', skip=['evaluate'])",
        LOAD + "import os; os.mkdir('out'); timm.models._hub.save_for_hf(m, 'out', safe_serialization=True)",
    ),
    "run --export onnx": (
        "run {0}/model --skip evaluate --export onnx",
        "run('{0}/model', skip=['evaluate'], export='onnx')",
        LOAD + "torch.onnx.export(m, (x,), 'm.onnx', dynamic_shapes=({{0: 'batch'}},)); import onnxruntime;"
        "s = onnxruntime.InferenceSession('m.onnx'); s.run(None, {{s.get_inputs()[0].name: x.numpy()}})",
    ),
    "run --export ncnn": (
        "run {0}/model --skip evaluate --export ncnn",
        "run('{0}/model', skip=['evaluate'], export='ncnn')",
        LOAD + "torch.onnx.export(m, (x[:1],), 'm.onnx'); import pnnx, subprocess;"
        "subprocess.run([pnnx.EXEC_PATH, 'm.onnx', 'fp16=0'], check=True)",
    ),
    "run of a training run": ("run {0}/run --labels none", "run('{0}/run', labels='none')", None),
    "run of ncnn": ("run {0}/a.param", "run('{0}/a.param')", None),
    "push --dry-run": ("push {0}/releases/model --dry-run", "push('{0}/releases/model', dry_run=True)", None),
    "verify": ("verify {0}/releases/model --against {0}/model", "verify('{0}/releases/model', '{0}/model')", None),
    "evaluate": (
        "evaluate resnet18.a1_in1k --dataset {0}/photos --limit all",
        "evaluate('resnet18.a1_in1k', dataset='{0}/photos', limit='all')",
        f"import sys; sys.path.append({str(harness.HERE)!r}); import peer;"
        "peer.main('resnet18.a1_in1k', '{0}/photos', 'fp32')",
    ),
    "inspect of a log": ("inspect {0}/log.txt", "inspect('{0}/log.txt')", None),
    "inspect of a checkpoint": (f"inspect {FIRST}", f"inspect('{FIRST}')", f"import torch; {STATE % FIRST}"),
    "inspect of Keras": (
        "inspect {0}/model.keras",
        "inspect('{0}/model.keras')",
        "import os; os.environ['KERAS_BACKEND'] = 'torch'; import keras; keras.saving.load_model('{0}/model.keras')",
    ),
    "inspect of ncnn": ("inspect {0}/a.param", "inspect('{0}/a.param')", None),
    "curves": ("curves {0}/log.txt --out c.png", "curves('{0}/log.txt', 'c.png')", None),
    "collect": (
        "collect {0}/run --out kept",
        "collect('{0}/run', 'kept')",
        f"import torch; torch.save({STATE % FIRST}, 'best.pth'); torch.save({STATE % SECOND}, 'last.pth')",
    ),
    "blend of ncnn": (
        "blend {0}/a.param {0}/b.param --alpha 0.3 --out mix.param",
        "blend('{0}/a.param', '{0}/b.param', alpha=0.3, out='mix.param')",
        None,
    ),
    "blend of checkpoints": (
        f"blend {FIRST} {SECOND} --alpha 0.3 --out mix.pth",
        f"blend('{FIRST}', '{SECOND}', alpha=0.3, out='mix.pth')",
        f"import torch; a, b = {STATE % FIRST}, {STATE % SECOND};"
        "torch.save({{k: 0.3 * a[k] + 0.7 * b[k] for k in a}}, 'mix.pth')",
    ),
}


def main(source: str, rounds: str = "3", *chosen: str) -> None:
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            harness.measure([str(harness.HERE / "inputs.py"), name, str(times)], folder)
            harness.measure(["-m", "pipeline", "run", "model", "--skip", "evaluate", "--dry-run"], folder)
            photos.multiply(Path(source), folder / "photos", 200 * times)
            cases = {}
            for job in chosen or JOBS:
                command, call, peer = (text and text.format(folder) for text in JOBS[job])
                cases[f"{job}, {times}x"] = Case(["-m", "pipeline", *command.split()])
                cases[f"{job}, {times}x, API"] = Case(["-c", f"import pipeline; pipeline.{call}"])
                cases |= {f"{job}, {times}x, peer": Case(["-c", peer])} if peer else {}
            harness.compare(cases, int(rounds))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])

"""The ncnn runtime, as a process that answers pickled calls. It is run as a script, and imports nothing of ours."""

import os
import pickle
import signal
import sys
from typing import Any

import ncnn

_SECONDS = 600  # for one call


class _Session:
    """A call that fails ends the process, since the runtime can crash on whatever follows a failure."""

    def open(self, text: str) -> None:
        self.net = net = ncnn.Net()
        for option in ("fp16_storage", "fp16_packed", "fp16_arithmetic", "bf16_storage", "bf16_packed"):
            setattr(net.opt, f"use_{option}", False)
        _require(net.load_param_mem(text))

    def arrays(self, most: int) -> list[list[tuple[int, bool]]]:
        """For each layer, the length of each array that it reads, and whether that has a tag. Stops past `most`."""
        found: list[list[tuple[int, bool]]] = []

        class Recorder(ncnn.ModelBin):  # type: ignore[misc]
            total = 0

            def load(self, count: int, kind: int) -> Any:
                found[-1].append((count, kind == 0))
                self.total += count
                if self.total > most or count < 1:
                    raise OverflowError
                array = ncnn.Mat(count)
                if kind:  # a layer may compute with these; the large tagged ones it only keeps
                    array.fill(1.0)
                return array

        recorder = Recorder()
        for layer in self.net.layers():
            found.append([])
            try:
                _require(layer.load_model(recorder))
            except OverflowError:
                break
        return found

    def load(self, path: str) -> None:
        _require(self.net.load_model(path))

    def feed(self, inputs: dict[str, Any]) -> None:
        """Each input is contiguous fp32 without a batch axis."""
        self.extractor = self.net.create_extractor()
        for name, array in inputs.items():
            _require(self.extractor.input(name, ncnn.Mat(array).clone()))

    def extract(self, name: str, values: bool) -> Any:
        status, blob = self.extractor.extract(name)
        _require(status or blob.empty())
        array = blob.numpy()
        return array.copy() if values else array.shape


def _require(status: int) -> None:
    if status:
        print(f"status {int(status)}", file=sys.stderr, flush=True)
        os._exit(1)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to report
    answers, session = os.fdopen(os.dup(1), "wb"), _Session()
    os.dup2(2, 1)  # whatever the runtime prints is no answer
    calls = os.fdopen(0, "rb")
    while calls.peek(1):
        name, arguments = pickle.load(calls)
        getattr(signal, "alarm", int)(_SECONDS)
        pickle.dump(getattr(session, name)(*arguments), answers)
        answers.flush()
        getattr(signal, "alarm", int)(0)


if __name__ == "__main__":
    _serve()

"""Run the ncnn runtime in a process of its own, which answers pickled calls from `runtime.py`.

This file is run as a script, and imports nothing from hubship.
"""

import os
import pickle
import signal
import sys
from typing import Any

import ncnn

_TIMEOUT_SECONDS = 600  # the time limit for one call


class _Session:
    """The methods of a session are the calls that the parent can make.

    A call that fails ends the process, since the runtime can crash on whatever follows a failure.
    """

    def open(self, text: str) -> None:
        """Create a network from the text of a `.param`, with the half-precision options off."""
        self.net = net = ncnn.Net()
        for option in ("fp16_storage", "fp16_packed", "fp16_arithmetic", "bf16_storage", "bf16_packed"):
            setattr(net.opt, f"use_{option}", False)
        _exit_on_error(net.load_param_mem(text))
        # To find a blob by its name, the runtime goes through all blobs. Of two with one name, it takes the first.
        self.indices = {blob.name: index for index, blob in reversed(list(enumerate(net.blobs())))}

    def arrays(self, max_values: int) -> list[list[tuple[int, bool]]]:
        """Return the arrays that each layer reads, each as its length and whether it has a tag.

        Stop after an array that is empty or that takes the total past `max_values`. The layers are left with dummy
        weights.
        """
        requests: list[list[tuple[int, bool]]] = []

        class Recorder(ncnn.ModelBin):  # type: ignore[misc]
            """The recorder stands in for a `.bin`, and notes each array that a layer asks for."""

            total = 0

            def load(self, count: int, kind: int) -> Any:
                """Note the request and return a dummy array. A `kind` of 0 asks for a tagged array."""
                requests[-1].append((count, kind == 0))
                self.total += count
                if self.total > max_values or count < 1:
                    raise OverflowError
                array = ncnn.Mat(count)
                if kind:  # a layer may compute with a raw array as it loads, but only stores the large tagged ones
                    array.fill(1.0)
                return array

        recorder = Recorder()
        for layer in self.net.layers():
            requests.append([])
            try:
                _exit_on_error(layer.load_model(recorder))
            except OverflowError:
                break
        return requests

    def load(self, path: str) -> None:
        """Load the weights from the `.bin` at `path`."""
        _exit_on_error(self.net.load_model(path))

    def feed(self, inputs: dict[str, Any]) -> None:
        """Start a run on these inputs. Each is a contiguous fp32 array without a batch axis."""
        self.extractor = self.net.create_extractor()
        for name, array in inputs.items():
            _exit_on_error(self.extractor.input(self.indices.get(name, name), ncnn.Mat(array).clone()))

    def extract(self, names: list[str], values: bool) -> dict[str, Any]:
        """Compute these blobs in turn, and return their values if `values` is true, or else their shapes."""
        return {name: self._extract_one(name, values) for name in names}

    def _extract_one(self, name: str, values: bool) -> Any:
        status, blob = self.extractor.extract(self.indices.get(name, name))
        _exit_on_error(status or blob.empty())
        array = blob.numpy()
        return array.copy() if values else array.shape


def _exit_on_error(status: int) -> None:
    """End the process if ncnn returned a status other than 0."""
    if status:
        print(f"status {int(status)}", file=sys.stderr, flush=True)
        os._exit(1)


def _serve() -> None:
    """Answer calls from standard input on standard output, until the parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports Ctrl-C
    answers, session = os.fdopen(os.dup(1), "wb"), _Session()
    os.dup2(2, 1)  # what the runtime prints goes to stderr, so that it cannot corrupt the answers
    calls = os.fdopen(0, "rb")
    alarm = getattr(signal, "alarm", lambda seconds: 0)  # Windows has none
    while calls.peek(1):
        name, arguments = pickle.load(calls)
        alarm(_TIMEOUT_SECONDS)
        pickle.dump(getattr(session, name)(*arguments), answers)
        answers.flush()
        alarm(0)


if __name__ == "__main__":
    _serve()

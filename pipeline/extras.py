"""The optional libraries, by the extra that installs them."""

from importlib.util import find_spec

from pipeline.errors import InputError

_EXTRAS = {"h5py": "keras", "ncnn": "ncnn", "pnnx": "ncnn", "onnx": "onnx", "onnxruntime": "onnx", "ray": "ray"}


def require(purpose: str, *libraries: str) -> None:
    """Imports none of them."""
    for library in libraries:
        if not find_spec(library):
            raise InputError(
                f"{purpose} needs {library}, which is not installed.",
                f'Run `pip install ".[{_EXTRAS[library]}]"` in hubship\'s checkout.',
            )

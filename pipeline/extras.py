"""The optional libraries, by the extra that installs them."""

from importlib.util import find_spec

from pipeline.errors import InputError

_EXTRAS = {"foolbox": "samples", "h5py": "keras", "onnxruntime": "onnx", "pnnx": "ncnn"}  # others have their own name


def command(library: str) -> str:
    return f'`pip install ".[{_EXTRAS.get(library, library)}]"` in hubship\'s checkout'


def require(purpose: str, *libraries: str) -> None:
    """Imports none of them."""
    for library in libraries:
        if not find_spec(library):
            raise InputError(f"{purpose} needs {library}, which is not installed.", f"Run {command(library)}.")

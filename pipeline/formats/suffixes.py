"""Tell a file's format from its name, and find the files that belong with an ncnn model."""

from pathlib import Path

from pipeline.core.filenames import CONFIG, MANIFEST, NCNN_PARAM


def is_keras(name: str) -> bool:
    """Return whether the name has the suffix of a Keras file."""
    return name.lower().endswith((".h5", ".hdf5", ".keras"))


def is_param(name: str) -> bool:
    """Return whether the name has the suffix of ncnn's graph file."""
    return name.lower().endswith(".param")


def bin_of(param: Path) -> Path:
    """Return the path of the weights file that belongs to an ncnn `.param`."""
    return param.with_suffix(".BIN" if param.suffix == ".PARAM" else ".bin")


def file_in_release(param: Path, name: str) -> Path | None:
    """Return the file `name` of the release that `param` is part of, or None if there is no such release or file."""
    in_release = param.name == NCNN_PARAM and param.with_name(MANIFEST).is_file()
    return param.with_name(name) if in_release and param.with_name(name).is_file() else None


def param_of(path: Path) -> Path | None:
    """Return the `.param` that `path` stands for, or None if it is not an ncnn model.

    The path may be the `.param` itself, the `.bin` beside it, or the folder of an ncnn release.
    """
    if path.is_dir():
        inside = path / NCNN_PARAM
        return inside if inside.is_file() and not (path / CONFIG).exists() else None
    if path.suffix.lower() == ".bin" and (beside := path.with_suffix(".param")).is_file():
        return beside
    return path if is_param(path.name) else None

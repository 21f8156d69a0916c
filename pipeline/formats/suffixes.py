"""Which format a file is in, by its name."""

from pathlib import Path

from pipeline.core.filenames import CONFIG, MANIFEST, NCNN_PARAM

KERAS = (".h5", ".hdf5", ".keras")


def is_keras(name: str) -> bool:
    return name.lower().endswith(KERAS)


def is_param(name: str) -> bool:
    return name.lower().endswith(".param")


def bin_of(param: Path) -> Path:
    return param.with_suffix(".BIN" if param.suffix == ".PARAM" else ".bin")


def released_with(param: Path, name: str) -> Path | None:
    """That file of the release which `param` belongs to."""
    in_release = param.name == NCNN_PARAM and param.with_name(MANIFEST).is_file()
    return param.with_name(name) if in_release and param.with_name(name).is_file() else None


def param_of(path: Path) -> Path | None:
    """The `.param` that a path stands for: itself, the one beside a `.bin`, or that of an ncnn release's folder."""
    if path.is_dir():
        inside = path / NCNN_PARAM
        return inside if inside.is_file() and not (path / CONFIG).exists() else None
    if path.suffix.lower() == ".bin" and (beside := path.with_suffix(".param")).is_file():
        return beside
    return path if is_param(path.name) else None

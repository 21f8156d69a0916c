"""Format the results of `inspect`, `curves`, `collect` and `blend` for the terminal."""

from collections.abc import Iterable, Sequence
from itertools import islice

from pipeline.cli.summary import Rows, table
from pipeline.commands.records import Blended, Collected
from pipeline.formats.records import KerasReport, NcnnReport
from pipeline.sources.records import Inspection
from pipeline.training.records import CheckpointReport, Fit, Log

_MAX_SHOWN = 14  # items of a list; a segmentation log, for example, has a metric for each class


def _titled(title: object, rows: Iterable[tuple[str, str]]) -> str:
    """Return the title with the rows below it, or an empty string if there are no rows."""
    return "\n".join(table(str(title), None, rows)).strip()


def inspection(found: Inspection) -> str:
    """Return the text that `inspect` prints."""
    return _titled(found.path, _inspection_rows(found))


def _inspection_rows(found: Inspection) -> Rows:
    if found.log:
        yield from _log_rows(found.log)
    if found.checkpoint:
        yield from _checkpoint_rows(found.checkpoint)
    if found.keras:
        yield from _keras_rows(found.keras)
    if found.ncnn:
        yield from _ncnn_rows(found.ncnn)
    best_first = sorted(found.checkpoints, key=lambda saved: not saved.best_of)
    for saved in best_first[:_MAX_SHOWN]:
        step = "its step is unknown" if saved.step is None else f"step {saved.step}"
        yield "saved", f"{saved.name}: {step}" + "".join(f", the best {kind} weights" for kind in saved.best_of)
    if len(best_first) > _MAX_SHOWN:
        yield "", f"and {len(best_first) - _MAX_SHOWN} more"
    yield from (("note", note) for note in found.notes)


def _log_rows(log: Log) -> Rows:
    yield "log", log.dialect + (f", up to {log.unit} {log.last}" if log.last is not None else "")
    for kind, metrics in log.best.items():
        for name, best in islice(metrics.items(), _MAX_SHOWN):
            step, value = log.final[kind][name]
            yield kind, f"{name}: best {best.value:.6g} at {_first_steps(best.steps)}; last {value:.6g} at {step}"
        if len(metrics) > _MAX_SHOWN:
            yield kind, f"and {len(metrics) - _MAX_SHOWN} more metrics, which --json shows"
    for which, points in log.loss.items():
        if points:
            yield "loss", f"{which}: {points[0][1]:.4g} to {points[-1][1]:.4g}, in {len(points):,} points"
    if log.diverged:
        yield "loss", f"not a finite number at {_first_steps(log.diverged)}"
    for test in log.tests[-_MAX_SHOWN:]:
        scores = ", ".join(f"{name} {value:.6g}" for name, value in islice(test["scores"].items(), _MAX_SHOWN))
        yield "test", f"{test['weights']}, outside the training loop: {scores}"


def _checkpoint_rows(saved: CheckpointReport) -> Rows:
    yield "layout", saved.layout + (f"; entries {', '.join(saved.entries[:_MAX_SHOWN])}" if saved.entries else "")
    for kind, weights in saved.weights.items():
        yield kind, f"{weights.tensors:,} tensors with {weights.values:,} values, in {', '.join(weights.dtypes)}"
    if saved.epoch is not None:
        yield "epoch", str(saved.epoch)
    if saved.architecture is not None:
        yield "model", saved.architecture


def _keras_rows(file: KerasReport) -> Rows:
    yield "layout", file.layout + (f", from Keras {file.keras_version}" if file.keras_version else "")
    weighted = [layer for layer in file.layers if layer.weights]
    order = "in the model's order" if file.ordered else "by type, since the file records no other order"
    yield "layers", f"{len(file.layers)}, of which {len(weighted)} hold {file.values:,} values; {order}"
    for layer in weighted:
        shapes = ", ".join(f"{role} {_shape_text(shape)}" for role, shape in layer.weights.items())
        yield "", f"{layer.name}{f' ({layer.type})' if layer.type else ''}: {shapes}"
    if file.others:
        yield "others", f"{len(file.others)} tensors that belong to no layer, such as {file.others[0]}"
    yield "model", file.architecture or f"no known architecture: {file.misfit}"


def _ncnn_rows(model: NcnnReport) -> Rows:
    yield "layers", f"{model.layers}: " + ", ".join(f"{count} {kind}" for kind, count in model.layer_types.items())
    yield "weights", f"{model.parameters:,} parameters, in {model.precision}"
    channels = {"in": model.in_channels, "out": model.out_channels, "after the first convolution": model.first_width}
    if known := [f"{count} {where}" for where, count in channels.items() if count]:
        yield "channels", ", ".join(known)
    if model.scale:
        yield "scale", f"{model.scale}x"
    for role, blobs in (("input", model.inputs), ("output", model.outputs)):
        yield from ((role, name + (f": {_shape_text(shape)}" if shape else "")) for name, shape in blobs.items())
    if model.problem:
        yield "run", f"did not run at any usual input size: {model.problem}"


def _shape_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def blended(result: Blended) -> str:
    """Return the text that `blend` prints."""
    shares = zip((result.alpha, 1 - result.alpha), result.parents, strict=True)
    rows = [("parent", f"{share:.6g} of {parent.name}") for share, parent in shares]
    rows += [("written", path.name) for path in result.files]
    return _titled(result.out, rows + [("note", note) for note in result.notes])


def _first_steps(steps: Sequence[float]) -> str:
    """Return the first five steps, and how many more there are."""
    shown = ", ".join(f"{round(step, 2):.10g}" for step in steps[:5])
    return f"{shown} and {len(steps) - 5} more" if len(steps) > 5 else shown


def collected(result: Collected) -> str:
    """Return the text that `collect` prints."""
    rows: list[tuple[str, str]] = []
    for file in result.files:
        score = f", {file.metric} {file.score:.6g}" if file.score is not None else ""
        rows.append((file.action, f"{file.name}, from {file.source}{score}" if file.weights else file.name))
    title = f"{result.out} (a dry run: nothing was written)" if result.dry_run else result.out
    return _titled(title, rows + [("note", note) for note in result.notes])


def curves(out: object, fits: Sequence[Fit]) -> str:
    """Return the text that `curves` prints: the file that it wrote, and any fitted lines."""
    rows = (
        ("fit", f"{fit.run}, {fit.weights} {fit.metric}: {fit.value:.6g} at {fit.end:g}, slope {fit.slope:.4g}")
        for fit in fits
    )
    return _titled(out, rows) or str(out)

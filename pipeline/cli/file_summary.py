"""What a person reads of a log, a model file or a run, and of what was made from them."""

from collections.abc import Iterator, Sequence
from itertools import islice

from pipeline.cli.summary import Rows, table
from pipeline.commands.records import Blended, Collected
from pipeline.formats.records import KerasReport, NcnnReport
from pipeline.sources.records import Inspection
from pipeline.training.records import CheckpointReport, Fit, Log

_SHOWN = 14  # metrics or checkpoints; a segmentation log has one for each class


def inspection(found: Inspection) -> str:
    rows = [
        *(_log_rows(found.log) if found.log else ()),
        *(_checkpoint_rows(found.checkpoint) if found.checkpoint else ()),
        *(_keras_rows(found.keras) if found.keras else ()),
        *(_ncnn_rows(found.ncnn) if found.ncnn else ()),
    ]
    ordered = sorted(found.checkpoints, key=lambda saved: not saved.best_of)
    for saved in ordered[:_SHOWN]:
        step = "its step is unknown" if saved.step is None else f"step {saved.step}"
        rows.append(
            ("saved", f"{saved.name}: {step}" + "".join(f", the best {kind} weights" for kind in saved.best_of))
        )
    rows += [("", f"and {len(ordered) - _SHOWN} more")] * (len(ordered) > _SHOWN)
    return "\n".join(table(str(found.path), None, iter([*rows, *(("note", note) for note in found.notes)]))).strip()


def _log_rows(log: Log) -> Rows:
    yield "log", log.dialect + (f", up to {log.unit} {log.last}" if log.last is not None else "")
    for kind, metrics in log.best.items():
        for name, best in islice(metrics.items(), _SHOWN):
            step, value = log.final[kind][name]
            yield kind, f"{name}: best {best.value:.6g} at {_few(best.steps)}; last {value:.6g} at {step}"
        if len(metrics) > _SHOWN:
            yield kind, f"and {len(metrics) - _SHOWN} more metrics, which --json has"
    for which, points in log.loss.items():
        if points:
            yield "loss", f"{which}: {points[0][1]:.4g} to {points[-1][1]:.4g}, in {len(points):,} points"
    if log.diverged:
        yield "loss", f"not a finite number at {_few(log.diverged)}"
    for test in log.tests[-_SHOWN:]:
        scores = ", ".join(f"{name} {value:.6g}" for name, value in islice(test["scores"].items(), _SHOWN))
        yield "test", f"{test['weights']}, outside the training loop: {scores}"


def _checkpoint_rows(saved: CheckpointReport) -> Rows:
    yield "layout", saved.layout + (f"; entries {', '.join(saved.entries[:_SHOWN])}" if saved.entries else "")
    for kind, weights in saved.weights.items():
        yield kind, f"{weights.tensors:,} tensors with {weights.values:,} values, in {', '.join(weights.dtypes)}"
    yield from (
        (key, str(value)) for key, value in (("epoch", saved.epoch), ("model", saved.architecture)) if value is not None
    )


def _keras_rows(file: KerasReport) -> Rows:
    yield "layout", file.layout + (f", from Keras {file.keras_version}" if file.keras_version else "")
    weighted = [layer for layer in file.layers if layer.weights]
    order = "in the model's order" if file.ordered else "by type, since the file records no other order"
    yield "layers", f"{len(file.layers)}, of which {len(weighted)} hold {file.values:,} values; {order}"
    for layer in weighted:
        shapes = ", ".join(f"{role} {_sides(shape)}" for role, shape in layer.weights.items())
        yield "", f"{layer.name}{f' ({layer.type})' if layer.type else ''}: {shapes}"
    yield from (("others", f"{len(file.others)} tensors of no layer, such as {name}") for name in file.others[:1])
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
        yield from ((role, name + (f": {_sides(shape)}" if shape else "")) for name, shape in blobs.items())
    if model.problem:
        yield "run", f"at no usual size: {model.problem}"


def _sides(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def blended(done: Blended) -> str:
    shares = zip((done.alpha, 1 - done.alpha), done.parents, strict=True)
    rows = [("parent", f"{share:.6g} of {parent.name}") for share, parent in shares]
    rows += [*(("written", path.name) for path in done.files), *(("note", note) for note in done.notes)]
    return "\n".join(table(str(done.out), None, iter(rows))).strip()


def _few(steps: Sequence[float]) -> str:
    return ", ".join(f"{round(step, 2):.10g}" for step in steps[:5]) + f" and {len(steps) - 5} more" * (len(steps) > 5)


def collected(done: Collected) -> str:
    def rows() -> Iterator[tuple[str, str]]:
        for file in done.files:
            score = f", {file.metric} {file.score:.6g}" if file.score is not None else ""
            yield file.action, file.name + (f", from {file.source}{score}" if file.weights else "")
        yield from (("note", note) for note in done.notes)

    return "\n".join(table(f"{done.out}{' (a dry run: nothing was written)' * done.dry_run}", None, rows())).strip()


def curves(out: object, fits: Sequence[Fit]) -> str:
    rows = (
        ("fit", f"{fit.run}, {fit.weights} {fit.metric}: {fit.value:.6g} at {fit.end:g}, slope {fit.slope:.4g}")
        for fit in fits
    )
    return "\n".join(table(str(out), None, rows)).strip() or str(out)

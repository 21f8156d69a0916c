"""Describe an ncnn model from its files and from trial runs."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from pipeline.core.errors import InputError
from pipeline.formats.ncnn import shapes, trial
from pipeline.formats.ncnn.model import Model
from pipeline.formats.ncnn.runtime import RefusedError
from pipeline.formats.ncnn.trial import Trial, Trials
from pipeline.formats.records import NcnnReport, Shape


def describe(model: Model, given: Mapping[str, Shape] | None = None) -> NcnnReport:
    """Run the model on random input, and return a report of its layers, weights and shapes.

    `given` holds shapes for its inputs. Without it, the model runs at the first guessed size that it accepts.
    """
    guesses = trial.candidate_shapes(model)
    rounds = [[guesses[0] | dict(given)]] if given else [guesses]
    if not given and trial.may_upscale(model):  # an upscaler can take minutes at a usual size, so try small ones first
        rounds.insert(0, trial.candidate_shapes(model, small=True))
    try:
        with Trials(model) as trials:
            for candidates in rounds:
                trials.problems.clear()
                first = trials.first(candidates)
                scale = _scale(trials, first) if first else None
                if scale:
                    break
    except RefusedError as error:
        raise InputError(f"ncnn cannot load the model: {error}.", "Check that its two files belong together.") from None

    inputs, outputs = (first.inputs, first.outputs) if first else ({}, {})
    values_by_storage = Counter[str]()
    for blob in model.blobs():
        values_by_storage[blob.storage] += blob.size
    del values_by_storage["raw"]  # always fp32, whatever the model's precision
    readers = trial.first_readers(model)
    convolution = next((layer for layer in model.layers if layer.type in shapes.CONVOLUTIONS), None)
    return NcnnReport(
        layers=len(model.layers),
        layer_types=Counter(layer.type for layer in model.layers),
        blobs=sum(len(layer.outputs) for layer in model.layers),
        parameters=sum(
            blob.size for layer in model.layers for name, blob in layer.weights.items() if not name.endswith("_scales")
        ),
        precision=max(values_by_storage, key=values_by_storage.__getitem__, default="fp32"),
        arrays=Counter(blob.storage for blob in model.blobs()),
        in_channels=_channels(inputs)
        or (readers[model.inputs[0]].width if len(model.inputs) == len(readers) == 1 else None),
        out_channels=_channels({name: array.shape for name, array in outputs.items()}),
        first_width=convolution["num_output"] if convolution else None,
        scale=scale,
        inputs={name: inputs.get(name) for name in model.inputs},
        outputs={name: outputs[name].shape if first else None for name in model.outputs},
        finite=all(bool(np.isfinite(array).all()) for array in outputs.values()) if first else None,
        problem=None if first else trials.problems[0],
    )


def _channels(blobs: Mapping[str, Shape]) -> int | None:
    """Return the number of channels if `blobs` is a single image or vector, and otherwise None."""
    return next((shape[0] for shape in blobs.values() if len(blobs) == 1 and len(shape) in (1, 3)), None)


def _scale(trials: Trials, first: Trial) -> float | None:
    """Return the factor by which the model enlarges an image, or None if it is not an upscaler.

    The factor comes from runs at two sizes, since unpadded convolutions take a fixed margin off every input.
    """
    if len(first.inputs) != 1 or len(first.outputs) != 1:
        return None
    ((name, before),), (image,) = first.inputs.items(), first.outputs.values()
    if len(before) != 3 or image.ndim != 3 or len(image) > max(before[0], 4):
        return None
    larger = [{name: (before[0], before[1] + more, before[2] + more)} for more in (16, 32, 64)]
    if not (second := trials.first(larger)):
        return None
    after, (grown,) = second.inputs[name], second.outputs.values()
    ratios = {(grown.shape[axis] - image.shape[axis]) / (after[axis] - before[axis]) for axis in (-2, -1)}
    ratio = ratios.pop()
    if ratios or ratio < 1:  # the two axes differ, or the image shrinks
        return None
    return int(ratio) if ratio.is_integer() else ratio

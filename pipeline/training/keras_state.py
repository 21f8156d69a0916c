"""Read a Keras file as a plain PyTorch state dict."""

from pathlib import Path

import torch

from pipeline.core.errors import InputError
from pipeline.formats.keras import darknet, file, mapping


def read(path: Path) -> tuple[dict[str, torch.Tensor], list[str]]:
    """Return the file's tensors, and notes for the user.

    A Darknet-53 gets timm's tensor names. Any other model keeps the names of its Keras layers.
    """
    with file.opened(path) as keras:
        try:
            body = darknet.find(keras)
            arrays = darknet.tensors(body)
            usage = f'It loads into timm.create_model("{darknet.ARCHITECTURE}", num_classes=0, act_layer="prelu").'
            notes = [usage, *darknet.notes(keras, body)]
        except darknet.MisfitError as error:
            arrays = mapping.by_keras_names(keras.layers)
            unmapped = [layer for layer in keras.layers if layer.weights and not mapping.kind(layer)]
            notes = [
                f"It fits no known architecture, so the tensors keep their layers' names: {error}.",
                "Keras' batch norm has an epsilon of 1e-3 by default, and its Flatten puts the channels last.",
                *keras.left_out(unmapped),
            ]
    if not arrays:
        raise InputError(f"{path.name} has no convolution, batch norm or dense layer.", "`inspect` lists its layers.")
    return {key: torch.from_numpy(array) for key, array in arrays.items()}, notes

"""Models from real Keras, in each layout."""

import json
import os

import h5py
import numpy as np

os.environ["KERAS_BACKEND"] = "torch"
import keras
from keras import layers

LAYOUTS = {
    "Keras 2 model": "2.hdf5",
    "Keras 2 weights": "2-weights.h5",
    "Keras 3 model": "3.h5",
    ".weights.h5": "3.weights.h5",
    ".keras": "3.keras",
}


def unit(x, filters, size, stride=1, *, slope=0.1, epsilon=1e-3, padded=True):
    x = layers.ZeroPadding2D(((1, 0), (1, 0)))(x) if stride == 2 and padded else x
    x = layers.Conv2D(filters, size, stride, "valid" if stride == 2 and padded else "same", use_bias=False)(x)
    return (layers.LeakyReLU(slope) if slope else layers.ReLU())(layers.BatchNormalization(epsilon=epsilon)(x))


def body(x, blocks=(1, 2, 8, 8, 4), width=32, residual=True, **settings):
    """The output of each stage."""
    x, found = unit(x, width, 3, **settings), []
    for stage, count in enumerate(blocks):
        x = unit(x, width * 2 ** (stage + 1), 3, 2, **settings)
        for _ in range(count):
            y = unit(unit(x, width * 2**stage, 1, **settings), width * 2 ** (stage + 1), 3, **settings)
            x = layers.Add()([x, y]) if residual else y
        found.append(x)
    return found


def head(maps):
    """Branches like YOLOv3's, with fewer layers."""
    x, outputs = None, []
    for features in maps[:1:-1]:
        x = features if x is None else layers.Concatenate()([layers.UpSampling2D()(unit(x, 8, 1)), features])
        x = unit(x, 16, 1)
        outputs.append(layers.Conv2D(6, 1)(x))
    return outputs


def randomised(model, seed=0):
    random = np.random.default_rng(seed)
    for weight in model.weights:
        values = random.standard_normal(weight.shape, np.float32)
        if weight.name in ("moving_variance", "gamma"):
            weight.assign(random.uniform(0.02 if weight.name == "moving_variance" else 0.1, 0.5, weight.shape))
        else:
            weight.assign(values * (np.prod(weight.shape[:-1]) ** -0.5 if values.ndim > 1 else 0.2))
    return model


def saved(model, folder, layout):
    path = folder / f"keras{LAYOUTS[layout]}"
    if layout.startswith("Keras 2"):
        _as_keras_2(model, path, whole=layout.endswith("model"))
    else:
        (model.save_weights if layout == ".weights.h5" else model.save)(path)
    return path


def _as_keras_2(model, path, whole):
    """After real files: names in bytes that end in `:0`, and the older words in the config."""
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = b"2.1.5"
        root = file.create_group("model_weights") if whole else file
        root.attrs["layer_names"] = np.array([layer.name.encode() for layer in model.layers])
        for layer in model.layers:
            group = root.create_group(layer.name)
            owners = {id(w): inner.name for inner in getattr(layer, "layers", [layer]) for w in inner.weights}
            weights = layer.trainable_weights + layer.non_trainable_weights
            named = {f"{owners[id(weight)]}/{weight.name}:0": weight.numpy() for weight in weights}
            group.attrs["weight_names"] = np.array([name.encode() for name in named])
            for name, values in named.items():
                group[name] = values
        if whole:
            file.attrs["model_config"] = json.dumps(_older(json.loads(model.to_json()))).encode()
            file["optimizer_weights/Adam/iterations:0"] = 7


def _older(layer):
    renamed = {"negative_slope": "alpha", "batch_shape": "batch_input_shape"}
    layer["config"] = {renamed.get(key, key): value for key, value in layer["config"].items()}
    for call in (calls := layer.get("inbound_nodes", [])):
        tensors = call["args"][0] if isinstance(call["args"][0], list) else call["args"][:1]
        calls[calls.index(call)] = [[*tensor["config"]["keras_history"], {}] for tensor in tensors]
    for inner in layer["config"].get("layers", ()):
        _older(inner)
    return layer


__all__ = ["keras", "layers"]

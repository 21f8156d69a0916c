"""Summarise a Keras file for the `inspect` command."""

from pipeline.formats.keras import darknet, mapping
from pipeline.formats.keras.file import KerasFile
from pipeline.formats.records import KerasLayer, KerasReport


def describe(file: KerasFile) -> KerasReport:
    """Return the file's layout, its layers and their shapes, and whether it is a Darknet-53. No tensor is read."""
    try:
        darknet.find(file)
        misfit = None
    except darknet.MisfitError as error:
        misfit = str(error)
    return KerasReport(
        layout=file.layout,
        keras_version=file.version,
        ordered=file.ordered,
        layers=[
            KerasLayer(
                name=layer.name,
                type=layer.type or mapping.kind(layer),
                weights={role: dataset.shape for role, dataset in layer.weights.items()},
            )
            for layer in file.layers
        ],
        values=sum(int(dataset.size) for layer in file.layers for dataset in layer.weights.values()),
        others=file.others,
        architecture=None if misfit else darknet.ARCHITECTURE,
        misfit=misfit,
    )

"""Parquet and tar shards and dataset cards, as their usual writers make them."""

import io
import tarfile

import datasets
import pyarrow.parquet as pq
import yaml


def parquet(images, labels, names=None, *, paths=None, columns=("image", "label"), rows_per_group=4):
    label = datasets.ClassLabel(names=names) if names else datasets.Value(_dtype(labels))
    cells = [{"bytes": image, "path": path} for image, path in zip(images, paths or [None] * len(images), strict=True)]
    features = datasets.Features(dict(zip(columns, (datasets.Image(), label), strict=True)))
    table = datasets.Dataset.from_dict(dict(zip(columns, (cells, labels), strict=True)), features).data.table
    stream = io.BytesIO()
    pq.write_table(table, stream, row_group_size=rows_per_group)
    return stream.getvalue()


def _dtype(labels):
    return "string" if isinstance(labels[0], str) else "int64"


def tar(*samples, mode="w"):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode) as archive:
        for name, value in (item for sample in samples for item in sample.items()):
            content = value if isinstance(value, bytes) else str(value).encode()
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def card(split, names):
    label = {"class_label": {"names": {str(index): name for index, name in enumerate(names)}}}
    metadata = {
        "dataset_info": {"features": [{"name": "image", "dtype": "image"}, {"name": "label", "dtype": label}]},
        "configs": [
            {"config_name": "default", "data_files": [{"split": s, "path": f"data/{s}-*"} for s in ("train", split)]}
        ],
    }
    return f"---\n{yaml.safe_dump(metadata)}---\n".encode()

"""Weights in Caffe's HDF5 layout: blob `i` of a layer is the dataset /data/<layer>/<i>."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import limits
from ..errors import CaffeError, FormatError, LimitError
from ..runtime import files
from ..runtime.extras import require
from ..runtime.files import StrPath
from .weights import LayerWeights, StoredBlob, check_shape

_BLOB_PATH = re.compile(r"(?P<layer>.+)/(?P<index>0|[1-9][0-9]{0,8})", re.DOTALL)


@contextmanager
def open_hdf5(path: StrPath) -> Iterator[Any]:
    """Yield an h5py.File for reading. Whatever h5py raises in the block becomes a FormatError."""
    h5py = require("h5py", "Reading HDF5")
    try:
        with h5py.File(path, "r") as file:
            yield file
    except CaffeError:
        raise
    except (OSError, RuntimeError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise FormatError(f"Cannot read {path} as HDF5: {error}") from None


def read_dataset(dataset: Any, where: str) -> np.ndarray:
    """An h5py.Dataset of numbers as float32, or as float64 if it has doubles."""
    if dataset.external or dataset.is_virtual:
        raise FormatError(f"{where} is stored in another file, which caffe-py does not follow.")
    if dataset.shape is None or dataset.dtype.kind not in "fiu":
        raise FormatError(f"{where} should hold numbers, but holds {dataset.dtype}.")
    check_shape(dataset.shape, where)
    doubles = dataset.dtype.kind == "f" and dataset.dtype.itemsize > 4
    return np.asarray(dataset[()], np.float64 if doubles else np.float32)


def read_hdf5_weights(path: StrPath) -> list[LayerWeights]:
    """The layers that have blobs, in no particular order. The format does not record types."""
    layers: dict[str, dict[int, StoredBlob]] = {}
    with open_hdf5(path) as file:
        for name, dataset in _datasets(file, path).items():
            blob = _BLOB_PATH.fullmatch(name)
            if not blob:
                raise FormatError(
                    f"{path} has /data/{name}, but weights are /data/<layer>/<index>."
                )
            array = read_dataset(dataset, f"{path}: /data/{name}")
            layers.setdefault(blob["layer"], {})[int(blob["index"])] = StoredBlob(array)
    return [
        LayerWeights(name, "", [blobs[index] for index in sorted(blobs)], sorted(blobs))
        for name, blobs in layers.items()
    ]


def write_hdf5_weights(
    path: StrPath, layers: Sequence[LayerWeights], diffs: Sequence[LayerWeights] | None = None
) -> None:
    h5py = require("h5py", "Writing HDF5")
    with files.replacing(path) as partial, h5py.File(partial, "w") as file:
        _write_layers(file.create_group("data"), layers, path)
        if diffs is not None:
            _write_layers(file.create_group("diff"), diffs, path)


def _datasets(file: Any, path: StrPath) -> dict[str, Any]:
    """All datasets under /data by their path from there. Links to elsewhere are not followed."""
    h5py = require("h5py", "Reading HDF5")
    is_stored = isinstance(file.get("data", getlink=True), h5py.HardLink)
    if not is_stored or not isinstance(file["data"], h5py.Group):
        raise FormatError(f"{path} is HDF5, but not Caffe's weights: it has no group /data.")
    found: dict[str, Any] = {}
    file["data"].visititems(found.__setitem__)  # a "/" in a layer's name nests its groups
    datasets = {name: item for name, item in found.items() if isinstance(item, h5py.Dataset)}
    size = sum(4 * (dataset.size or 0) for dataset in datasets.values())
    if size > limits.NET_BYTES:
        raise LimitError(f"{path} unpacks to {size:,} bytes; the limit is {limits.NET_BYTES:,}.")
    return datasets


def _write_layers(root: Any, layers: Sequence[LayerWeights], path: StrPath) -> None:
    for layer in layers:
        indices = range(len(layer.blobs)) if layer.indices is None else layer.indices
        for index, blob in zip(indices, layer.blobs, strict=True):
            refusal = FormatError(
                f'Cannot write {path}: HDF5 cannot hold the layer name "{layer.name}", or it '
                "clashes with another. Rename the layer, or save a caffemodel."
            )
            if "\0" in layer.name or {"", "."} & set(layer.name.split("/")):
                raise refusal
            try:
                root.create_dataset(f"{layer.name}/{index}", data=blob.array)
            except (ValueError, TypeError) as error:
                raise refusal from error

"""MemoryData."""

import numpy as np
from numpy.typing import ArrayLike

from caffe_py.errors import DataError, ModelError, ShapeError
from caffe_py.layer import Blobs, exactly
from caffe_py.registry import register
from caffe_py.runtime.device import Array

from .feeding import DataSource


@register("MemoryData")
class MemoryData(DataSource):
    """Batches (N, C, H, W) and labels (N, 1, 1, 1) from arrays that a script hands over."""

    top_count = exactly(2)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        param = self.layer_param.memory_data_param
        self._shape = param.batch_size, param.channels, param.height, param.width
        if not all(self._shape):
            raise ModelError("memory_data_param needs batch_size, channels, height and width.")
        self._arrays: tuple[Array, Array] | None = None
        top[0].reshape(*self._shape)
        top[1].reshape(param.batch_size)

    def set_arrays(self, data: ArrayLike, labels: ArrayLike) -> None:
        """Start on these samples. As in Caffe they are neither copied nor transformed."""
        data, labels = np.asarray(data), np.asarray(labels)
        batch_size, *sample = self._shape
        if data.dtype.kind not in "biuf" or labels.dtype.kind not in "biuf":
            raise DataError(f"Expected numbers, but found {data.dtype} and {labels.dtype}.")
        if list(data.shape[1:]) != sample:
            raise ShapeError(
                f"Expected samples of shape {tuple(sample)}, but found {data.shape[1:]}."
            )
        if labels.shape[:1] != data.shape[:1] or labels.size != len(data):
            raise ShapeError(f"Expected {len(data)} labels, but found the shape {labels.shape}.")
        if not len(data) or len(data) % batch_size:
            raise ShapeError(f"{len(data)} samples do not fill whole batches of {batch_size}.")
        self._arrays, self._passes = (data, labels), 0

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if self._arrays is None:
            raise ModelError("It has no data yet. Call net.set_input_arrays(data, labels) first.")
        data, labels = self._arrays
        rows = np.array(self._share.positions(self._passes, self._shape[0])) % len(data)
        self._passes += 1
        top[0].reshape(*self._shape)
        top[1].reshape(len(rows), 1, 1, 1)
        top[0].load(data[rows])
        top[1].load(labels[rows])

"""Images whose channels are last in memory, in which the CPU's layers hand on their results.

They are NumPy arrays of Caffe's shape (N, C, H, W), so array code reads them like any other.
"""

import numpy as np
from numpy.typing import DTypeLike

from .. import limits
from .device import Array, Shape, address_of
from .kernels import Kernel

ALIGNMENT = 16
_SLACK = 64
"""Kernels may read this many values past the end of a buffer that has room."""
_FEWEST_CHANNELS = 8


def aligned_zeros(size: int) -> Array:
    limits.require_memory(4 * size)
    raw = np.zeros(size + ALIGNMENT + _SLACK, np.float32)
    return raw[-address_of(raw) // 4 % ALIGNMENT :][:size]


def suits(shape: Shape, dtype: DTypeLike) -> bool:
    is_image = len(shape) == 4 and shape[0] > 0 and shape[2] * shape[3] > 1
    return is_image and shape[1] >= _FEWEST_CHANNELS and dtype == np.float32


def has_channels_last(array: Array) -> bool:
    is_on_host = isinstance(array, np.ndarray) and array.ndim > 2
    return is_on_host and array.strides[1] == array.itemsize and not array.flags.c_contiguous


def spaced(step: int) -> int:
    """Pixels that are a power of two apart would compete for the same few cache sets."""
    return step if step % 128 else step + ALIGNMENT


class Room:
    """Storage for one image after another. Each pixel has room for whole register tiles."""

    def __init__(self) -> None:
        self._values: Array | None = None

    def image(self, shape: Shape) -> Array:
        n, c, h, w = shape
        tile = ALIGNMENT if c <= ALIGNMENT else 32 if c <= 32 else _SLACK
        step = spaced(-(-c // tile) * tile)
        if self._values is None or self._values.size < n * h * w * step:
            self._values = None  # frees the old one first
            self._values = aligned_zeros(n * h * w * step)
        pixels = self._values[: n * h * w * step].reshape(n, h, w, step)
        return pixels[..., :c].transpose(0, 3, 1, 2)


@Kernel
def transfer(source: Array, target: Array) -> None:
    """Copy between two arrays of one shape that differ in their layouts."""
    target[...] = source


@Kernel
def add(a: Array, b: Array, out: Array) -> None:
    """Of images in any layouts. `out` has its channels last, and may be either of them."""
    np.add(a, b, out=out)


def in_layout(array: Array, channels_last: bool) -> Array:
    """The array itself, or else a copy. A GPU has only Caffe's layout."""
    if not isinstance(array, np.ndarray):
        return array
    if has_channels_last(array) if channels_last else array.flags.c_contiguous:
        return array
    copy = Room().image(array.shape) if channels_last else np.empty_like(array, order="C")
    transfer(array, copy)
    return copy


def runs_like(array: Array, like: Array) -> Array:
    """Its values in the order in which `like` has them in memory, as a row for each pixel there."""
    if not has_channels_last(like):
        return in_layout(array, False).ravel()
    return in_layout(array, True).transpose(0, 2, 3, 1).reshape(-1, array.shape[1])

"""Caffe's Blob: an N-dimensional array of values and another of their gradients."""

import math
import operator
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from . import limits
from .errors import LimitError, ShapeError
from .runtime import device, pixels
from .runtime.device import Array, Shape
from .runtime.memory import Memory
from .runtime.turns import Turns

_AT_ONCE = nullcontext()


def nchw(shape: Shape) -> tuple[int, int, int, int]:
    """As four axes; missing ones at the back are 1."""
    if len(shape) > 4:
        raise ShapeError(f"Expected at most four axes, but found the shape {shape}.")
    num, channels, height, width = (*shape, 1, 1, 1, 1)[:4]
    return num, channels, height, width


class Blob:
    """Values and gradients of one shape, allocated on first use.

    Scripts and Python layers use `data` and `diff`: writable NumPy views, as in pycaffe.

    Built-in layers use `array` and `grad`, which are on the current device. Assigning to them
    copies; to write in place, ask for `writable_array()` or `writable_grad()`.
    """

    def __init__(self, shape: Shape = (), dtype: DTypeLike = np.float32) -> None:
        self.dtype = np.dtype(dtype)
        self.shape: Shape = ()
        self.count = 1
        self.turns: Turns | None = None
        """Those of the net whose pass another thread has to wait for."""
        self.data_memory = Memory(1, dtype)
        self.diff_memory = Memory(1, dtype)
        self.reshape(*shape)

    def __repr__(self) -> str:
        return f"Blob(shape={self.shape}, dtype={self.dtype.name})"

    def reshape(self, *dims: SupportsIndex) -> None:
        """Change the shape. The values stay unless the blob outgrows its storage."""
        if dims == self.shape:
            return
        shape = tuple(map(operator.index, dims))
        count = math.prod(shape)
        if shape and min(shape) < 0:
            raise ShapeError(f"A blob cannot have the shape {shape}.")
        if len(shape) > limits.BLOB_AXES or max((count, *shape)) > limits.BLOB_ELEMENTS:
            raise LimitError(
                f"A blob of shape {shape} is past the limit of {limits.BLOB_AXES} axes "
                f"and {limits.BLOB_ELEMENTS:,} values."
            )
        with self._turn():
            self.data_memory.reserve(count)
            self.diff_memory.reserve(count)
            self.shape, self.count = shape, count

    def _turn(self) -> AbstractContextManager[object]:
        return _AT_ONCE if self.turns is None else self.turns.lock

    def share_data(self, other: "Blob") -> None:
        self.data_memory = self._shareable(other).data_memory

    def share_diff(self, other: "Blob") -> None:
        self.diff_memory = self._shareable(other).diff_memory

    def _shareable(self, other: "Blob") -> "Blob":
        if other.count != self.count:
            raise ShapeError(f"Shapes {self.shape} and {other.shape} cannot share storage.")
        return other

    @property
    def data(self) -> Array:
        with self._turn():
            return self._shaped(self.data_memory.lend())

    @data.setter
    def data(self, values: Array) -> None:
        self.data[...] = values

    @property
    def diff(self) -> Array:
        return self._shaped(self.diff_memory.lend())

    @diff.setter
    def diff(self, values: Array) -> None:
        self.diff[...] = values

    @property
    def array(self) -> Array:
        current, memory = device.current(), self.data_memory
        if self.turns and self.turns.is_mine():
            return self._shaped(memory.read(current))
        if not current.is_gpu:
            return self.data  # a script may write through it, which a fused program has to notice
        # The same holds on a GPU, unless a view that the script holds has the last word.
        access = memory.write if self.turns and not memory.is_lent else memory.read
        return self._shaped(access(current))

    @array.setter
    def array(self, values: Array | float) -> None:
        self.writable_array()[...] = values

    @property
    def grad(self) -> Array:
        return self._shaped(self.diff_memory.read(device.current()))

    @grad.setter
    def grad(self, values: Array | float) -> None:
        self.writable_grad()[...] = values

    def writable_array(self) -> Array:
        return self._shaped(self.data_memory.write(device.current()))

    def writable_grad(self) -> Array:
        return self._shaped(self.diff_memory.write(device.current()))

    @property
    def strided_array(self) -> Array:
        """As `array`, but an image that a layer left with its channels last stays so."""
        image = self._pixels(self.data_memory)
        return self.array if image is None else image

    @property
    def strided_grad(self) -> Array:
        image = self._pixels(self.diff_memory)
        return self.grad if image is None else image

    def _pixels(self, memory: Memory) -> Array | None:
        return None if device.current().is_gpu else memory.read_pixels(self.shape)

    def new_array(self, channels_last: bool) -> Array:
        """For values that replace all others. The wish for a layout is met where it can be."""
        return self._new(self.data_memory, channels_last)

    def new_grad(self, channels_last: bool) -> Array:
        return self._new(self.diff_memory, channels_last)

    def _new(self, memory: Memory, channels_last: bool) -> Array:
        is_free = channels_last and not (memory.is_lent or device.current().is_gpu)
        if is_free and pixels.suits(self.shape, self.dtype):
            return memory.write_pixels(self.shape)
        return self._shaped(memory.write(device.current()))

    def host_array(self) -> Array:
        """The values on the host, for reading only."""
        return self._shaped(self.data_memory.read(device.CPU))

    def writable_host_array(self) -> Array:
        return self._shaped(self.data_memory.write(device.CPU))

    def load(self, values: Array) -> None:
        """Replace all values from a host array with as many."""
        if self.count == self.data_memory.size:
            self.data_memory.initializer = None
        self.writable_host_array()[...] = values.reshape(self.shape)

    def _shaped(self, flat: Array) -> Array:
        return flat[: self.count].reshape(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def axis(self, index: int) -> int:
        """An axis counted from the front, given one that may count from the back."""
        if not -self.ndim <= index < self.ndim:
            raise ShapeError(f"A blob of shape {self.shape} has no axis {index}.")
        return index % self.ndim

    def around(self, axis: int) -> tuple[int, int, int]:
        """The shape as (everything before `axis`, `axis`, everything after it)."""
        axis = self.axis(axis)
        return math.prod(self.shape[:axis]), self.shape[axis], math.prod(self.shape[axis + 1 :])

    @property
    def nchw(self) -> tuple[int, int, int, int]:
        return nchw(self.shape)

    @property
    def num(self) -> int:
        return self.nchw[0]

    @property
    def channels(self) -> int:
        return self.nchw[1]

    @property
    def height(self) -> int:
        return self.nchw[2]

    @property
    def width(self) -> int:
        return self.nchw[3]


def sections(whole: Array, axis: int, parts: Iterable[Blob]) -> Iterator[tuple[Blob, Array]]:
    """Each part, with the view of `whole` that it corresponds to."""
    start = 0
    for part in parts:
        stop = start + part.shape[axis]
        yield part, whole[(*[slice(None)] * axis, slice(start, stop))]
        start = stop

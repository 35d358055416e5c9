"""Strided views of a program's buffers. Shapes are in Caffe's axis order, whatever the layout."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import limits
from ..errors import LimitError
from ..maths.window import Window
from ..runtime.device import Array, Shape
from .buffers import Buffer, Offsets, Pointer, ceil_div, shared_table

_SMALLEST_PLANE = 16
"""Each plane of a copy has a cost of its own."""


class Image(NamedTuple):
    """A view whose channels are last, as a part of a job."""

    at: Pointer
    images: int
    channels: int
    height: int
    width: int
    image_step: int
    row_step: int
    pixel_step: int


class View(NamedTuple):
    at: Pointer
    shape: Shape
    strides: Shape
    producers: tuple[Any, ...] = ()
    """If any, each of the CPU's tasks has to make these calls first, and gets only its own part."""

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.shape)

    @property
    def has_channels_last(self) -> bool:
        """Whether kernels can load whole vectors of an image's channels."""
        has_room = self.at.buffer.has_room or not self.at.buffer.is_external
        return len(self.shape) == 4 and self.strides[1] == 1 and has_room

    @property
    def image(self) -> Image:
        (n, c, h, w), (image_step, _, row_step, pixel_step) = self.shape, self.strides
        return Image(self.at, n, c, h, w, image_step, row_step, pixel_step)

    @property
    def pixel_step(self) -> int | None:
        """The distance from each pixel of an image to the next, if it is always the same."""
        n, _, h, w = self.shape
        plane = View(self.at, (n, h, w), (self.strides[0], *self.strides[2:]))
        pixels = plane.reshaped((n * h * w,))
        return None if pixels is None or not self.has_channels_last else pixels.strides[0]

    def transposed(self, order: Sequence[int]) -> "View":
        shape, strides = zip(*[(self.shape[i], self.strides[i]) for i in order], strict=True)
        return View(self.at, shape, strides)

    def part(self, starts: Sequence[int], shape: Shape) -> "View":
        offset = sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        return View(self.at + offset, shape, self.strides)

    def sliced(self, axis: int, start: int, size: int) -> "View":
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return View(self.at + start * self.strides[axis], shape, self.strides)

    def subsampled(self, stride: Shape) -> "View":
        """Every `stride`-th row and column of an image."""
        shape = (*self.shape[:2], *map(ceil_div, self.shape[2:], stride))
        return View(
            self.at, shape, (*self.strides[:2], *map(operator.mul, self.strides[2:], stride))
        )

    def reshaped(self, shape: Shape) -> "View | None":
        """The same values in another shape, if that needs no copy."""
        if shape == self.shape:
            return self
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == size * stride:
                runs[-1] = (runs[-1][0] * size, stride)
            elif size > 1:
                runs.append((size, stride))
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return View(self.at, shape, tuple(reversed(strides)))


def row_major(shape: Shape, buffer: Buffer | None = None) -> View:
    """Caffe's layout, in a new buffer unless one is given."""
    strides, count = [], 1
    for size in reversed(shape):
        strides.append(count)
        count *= size
    return View(Pointer(buffer or Buffer(count)), shape, tuple(reversed(strides)))


def by_pixel(shape: Shape, step: int) -> View:
    """A new image whose channels are last, with room for `step` of them."""
    n, _, h, w = shape
    return View(Pointer(Buffer(n * h * w * step)), shape, (h * w * step, 1, w * step, step))


def offsets(shape: Shape, strides: Shape) -> Offsets:
    """The offset of each element of a view, in row-major order."""
    return Offsets(shared_table((shape, strides), lambda: _offset_table(shape, strides)))


def _offset_table(shape: Shape, strides: Shape) -> Array:
    if sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) >= 1 << 31:
        raise LimitError(f"A padded array of shape {shape} is past the limit of 2**31 values.")
    limits.require_memory(8 * math.prod(shape))
    table = np.zeros(1, np.int32)
    for size, stride in zip(shape, strides, strict=True):
        if size > 1:
            table = np.add.outer(table, np.arange(size, dtype=np.int32) * stride).ravel()
    return table


def window_offsets(x: View, window: Window) -> tuple[Shape, Shape]:
    """The strides in `x` from window to window (sample, row, column), and from tap to tap."""
    image_step, _, row_step, pixel_step = x.strides
    return (
        (image_step, window.stride[0] * row_step, window.stride[1] * pixel_step),
        (window.dilation[0] * row_step, window.dilation[1] * pixel_step),
    )


class Axis(NamedTuple):
    """How windows slide along one axis of an image."""

    size: int
    outputs: int
    kernel: int
    stride: int
    pad: int
    dilation: int
    step: int


def axes_of(x: View, window: Window, shape: Shape) -> tuple[Axis, Axis]:
    down, across = map(Axis, x.shape[2:], shape[2:], *window, x.strides[2:])
    return down, across


WINDOW_METHODS = "weighted", "max", "average", "average_inside"
"""Kernels know them by their positions here."""


class Side(NamedTuple):
    """One end of a copy."""

    at: Pointer
    planes: Offsets
    row_step: int
    column_step: int


def as_planes(source: View, target: View) -> tuple[Side, Side, int, int]:
    """Both as planes of as many rows and columns, which are returned too.

    The columns are neighbours in `target`. If they are not in `source`, the rows may be.
    """
    axes: list[tuple[int, int, int]] = []
    in_target_order = sorted(zip(target.strides, source.strides, source.shape, strict=True))
    for y_step, x_step, size in in_target_order:
        if axes and (y_step, x_step) == (axes[-1][0] * axes[-1][2], axes[-1][1] * axes[-1][2]):
            axes[-1] = (*axes[-1][:2], axes[-1][2] * size)
        elif size > 1:
            axes.append((y_step, x_step, size))
    axes += [(0, 0, 1)] * (3 - len(axes))
    y_column, x_column, columns = axes.pop(0)
    row_axis = next((axis for axis in axes if axis[1] == 1), axes[0])
    if row_axis[2] * columns < _SMALLEST_PLANE:
        row_axis = max(axes, key=lambda axis: axis[2])
    y_row, x_row, rows = row_axis
    axes.remove(row_axis)
    y_steps, x_steps, planes = zip(*reversed(axes), strict=True)
    x = Side(source.at, offsets(planes, x_steps), x_row, x_column)
    y = Side(target.at, offsets(planes, y_steps), y_row, y_column)
    return x, y, rows, columns

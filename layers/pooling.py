"""Pooling over windows of an image, and the spatial pyramid that is built from it."""

import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from caffe_py.blob import Blob
from caffe_py.errors import ModelError
from caffe_py.layer import Blobs, Layer, MaxPooler, between, exactly
from caffe_py.maths.columns import unfold
from caffe_py.maths.pooling import average_pool, average_pool_backward, max_pool, max_pool_backward
from caffe_py.maths.window import Window
from caffe_py.plan import ops
from caffe_py.proto.caffe_pb2 import TRAIN, PoolingParameter
from caffe_py.registry import register
from caffe_py.runtime import random
from caffe_py.runtime.device import Array, Shape, array_module
from caffe_py.runtime.pixels import Room, has_channels_last, in_layout

from .support import fit, per_axis, require_window


class _Max:
    """A way to pool: `forward` and `backward` over (N, C, H, W) arrays."""

    def __init__(self, window: Window) -> None:
        self.window = window
        self.cells: Array | None = None
        self._room = Room()

    def new_cells(self, y: Array) -> Array:
        if has_channels_last(y):
            self.cells = self._room.image(y.shape).view(np.int32)
        else:
            self.cells = array_module(y).empty(y.shape, np.int32)
        return self.cells

    def forward(self, x: Array, y: Array) -> None:
        max_pool(in_layout(x, has_channels_last(y)), self.window, y, self.new_cells(y))

    def backward(self, x: Array, dy: Array, dx: Array) -> None:
        if self.cells is None or self.cells.shape != dy.shape:
            raise ModelError("Run forward before backward.")
        cells = array_module(dy).asarray(self.cells)
        max_pool_backward(dy, self.window, cells, dx)


class _Sample(_Max):
    """Draws one cell of each window, with a probability in proportion to its value."""

    def forward(self, x: Array, y: Array) -> None:
        xp, (height, width) = array_module(x), x.shape[2:]
        reach = self.window.input_size(y.shape[2:])
        overhang = [(0, max(far - n, 0)) for far, n in zip(reach, x.shape[2:], strict=True)]
        taps = unfold(xp.pad(x, [(0, 0), (0, 0), *overhang]), self.window)
        running = taps.cumsum(axis=2)
        drawn = (running >= (random.uniform(y.shape) * running[:, :, -1])[:, :, None]).argmax(2)
        y[...] = xp.take_along_axis(taps, drawn[:, :, None], 2)[:, :, 0]
        row = (
            xp.arange(y.shape[2])[:, None] * self.window.stride[0] + drawn // self.window.kernel[1]
        )
        column = xp.arange(y.shape[3]) * self.window.stride[1] + drawn % self.window.kernel[1]
        inside = (row < height) & (column < width)
        self.cells = xp.where(inside, row * width + column, -1).astype(np.int32)


def _window_areas(window: Window, size: Shape, pooled: Shape, counts_padding: bool) -> Array:
    """What hangs over the padding, from rounding up, never counts."""
    sides = []
    for length, count, kernel, stride, pad, _ in zip(size, pooled, *window, strict=True):
        margin = pad * counts_padding
        starts = np.arange(count) * stride - pad
        ends = np.minimum(starts + kernel, length + margin)
        sides.append(np.maximum(ends - np.maximum(starts, -margin), 1))
    areas: Array = np.outer(*sides)
    return areas


class _Average:
    def __init__(self, window: Window, counts_padding: bool) -> None:
        self.window, self.counts_padding = window, counts_padding
        self._areas = functools.lru_cache(maxsize=1)(_window_areas)

    def _divisors(self, x: Array, y: Array) -> Array:
        areas = self._areas(self.window, x.shape[2:], y.shape[2:], self.counts_padding)
        divisors: Array = array_module(x).asarray(areas, x.dtype)
        return divisors

    def forward(self, x: Array, y: Array) -> None:
        average_pool(x, self.window, self._divisors(x, y), y)

    def backward(self, x: Array, dy: Array, dx: Array) -> None:
        average_pool_backward(dy, self.window, self._divisors(x, dy), dx)


class _Expectation:
    """Σx² / Σx where Σx > 0, else 0: the mean of `_Sample`'s draws."""

    def __init__(self, window: Window) -> None:
        self.window = window
        self._mean = _Average(window, counts_padding=True)

    def _ratio_and_reciprocal(self, x: Array, like: Array) -> tuple[Array, Array]:
        xp = array_module(x)
        mean, mean_square = xp.empty_like(like), xp.empty_like(like)
        self._mean.forward(x, mean)
        self._mean.forward(x * x, mean_square)
        reciprocal = 1 / xp.where(mean > 0, mean, xp.inf)
        return mean_square * reciprocal, reciprocal

    def forward(self, x: Array, y: Array) -> None:
        y[...], _ = self._ratio_and_reciprocal(x, y)

    def backward(self, x: Array, dy: Array, dx: Array) -> None:
        y, reciprocal = self._ratio_and_reciprocal(x, dy)
        through_squares = array_module(x).empty_like(x)
        self._mean.backward(x, dy * reciprocal, through_squares)
        self._mean.backward(x, -dy * y * reciprocal, dx)
        dx += 2 * x * through_squares


_Pooler = _Max | _Average | _Expectation


def _pooler(method: int, phase: int, window: Window) -> _Pooler:
    if method == PoolingParameter.MAX:
        return _Max(window)
    if method != PoolingParameter.STOCHASTIC:
        return _Average(window, counts_padding=method == PoolingParameter.AVE)
    if any(window.pad):
        raise ModelError(f"Stochastic pooling takes no padding, but has {window.pad}.")
    return _Sample(window) if phase == TRAIN else _Expectation(window)


@register("Pooling")
class Pooling(Layer):
    """(N, C, H, W) to (N, C, H', W'), where H' = ceil((H + 2·pad - kernel) / stride) + 1.

    A second top receives the position h·W + w of each maximum.
    """

    bottom_count = exactly(1)
    top_count = between(1, 2)
    works_in_place = False

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.pooling_param
        kernel, pad = per_axis(param, "kernel_size", 2, 0), per_axis(param, "pad", 2, 0)
        stride = per_axis(param, "stride", 2, 1)
        self.window = window = None if param.global_pooling else Window(kernel, stride, pad, (1, 1))
        require_window((kernel, stride, pad))
        round_up = param.ceil_mode and param.round_mode == param.CEIL
        if param.global_pooling and (kernel, stride, pad) != ((0, 0), (1, 1), (0, 0)):
            raise ModelError("global_pooling takes no kernel size, stride or pad.")
        if not param.global_pooling and 0 in kernel + stride:
            raise ModelError("Give global_pooling, or a kernel_size and stride above 0.")
        if len(top) > 1 and param.pool != param.MAX:
            raise ModelError("Only MAX pooling has a second top.")
        self.is_random = self.phase == TRAIN and param.pool == param.STOCHASTIC
        self._size: Shape = ()
        methods: dict[int, Literal["max", "average"]] = {param.MAX: "max", param.AVE: "average"}
        self.op: ops.Op = ops.Pool(methods.get(param.pool, "average_inside"), window, round_up)
        if len(top) > 1:
            self.op = ops.PoolWithPositions(window, round_up)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        fit(top, self.op, bottom)
        if (size := bottom[0].shape[2:]) != self._size:
            window = self.window or Window.whole(size)
            self._pooler = _pooler(self.layer_param.pooling_param.pool, self.phase, window)
            self._size = size

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        keeps_layout = type(self._pooler) is _Max and has_channels_last(bottom[0].strided_array)
        x = bottom[0].strided_array if keeps_layout else bottom[0].array
        self._pooler.forward(x, top[0].new_array(keeps_layout))
        if len(top) > 1 and isinstance(self._pooler, _Max):
            top[1].writable_array()[...] = self._pooler.cells

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            if bottom[0].shape != (*top[0].shape[:2], *self._size):
                raise ModelError("Run forward before backward.")
            cells = self._pooler.cells if isinstance(self._pooler, _Max) else None
            if cells is not None and has_channels_last(cells) and self.xp is np:
                x, dy, dx = bottom[0].strided_array, top[0].strided_grad, bottom[0].new_grad(True)
            else:
                x, dy, dx = bottom[0].array, top[0].grad, bottom[0].writable_grad()
            self._pooler.backward(x, dy, dx)

    def training_form(self, bottom: Blobs) -> MaxPooler | None:
        return self._pooler if type(self._pooler) is _Max and type(self.op) is ops.Pool else None

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op | None:
        is_stochastic = self.layer_param.pooling_param.pool == PoolingParameter.STOCHASTIC
        return None if is_stochastic else self.op


@register("SPP")
class SPP(Layer):
    """Pools into 1, 2 x 2, 4 x 4 ... bins and joins them: (N, C, H, W) to (N, C·bins).

    A pyramid of one level gives (N, C, 1, 1).
    """

    bottom_count = top_count = exactly(1)
    works_in_place = False

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        height = self.layer_param.spp_param.pyramid_height
        if not 1 <= height <= 16:
            raise ModelError(f"pyramid_height must be from 1 to 16, but is {height}.")
        self._shape: Shape = ()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        num, *_ = ops.image(bottom[0].shape)
        if bottom[0].shape != self._shape:
            height = self.layer_param.spp_param.pyramid_height
            self._levels = [self._level(bottom[0], 2**level) for level in range(height)]
            self._shape = bottom[0].shape
        shapes = [shape for _, shape in self._levels]
        self._widths = [math.prod(shape[1:]) for shape in shapes]
        top[0].reshape(*(shapes[0] if len(shapes) == 1 else (num, sum(self._widths))))

    def _level(self, image: Blob, bins: int) -> tuple[_Pooler, Shape]:
        size = image.shape[2:]
        kernel = tuple(max(math.ceil(n / bins), 1) for n in size)
        pad = tuple((k * bins - n + 1) // 2 for k, n in zip(kernel, size, strict=True))
        window = Window(kernel, kernel, pad, (1, 1))
        pooler = _pooler(self.layer_param.spp_param.pool, self.phase, window)
        return pooler, (*image.shape[:2], *window.pooled_size(size, round_up=True))

    def _parts(self, joined: Array) -> list[Array]:
        rows = joined.reshape(len(joined), sum(self._widths))
        parts: list[Array] = self.xp.split(rows, np.cumsum(self._widths[:-1]).tolist(), axis=1)
        return parts

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        parts = self._parts(top[0].writable_array())
        for (pooler, shape), part in zip(self._levels, parts, strict=True):
            pooled = self.xp.empty(shape, self.dtype)
            pooler.forward(bottom[0].array, pooled)
            part[...] = pooled.reshape(part.shape)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            if bottom[0].shape != self._shape:
                raise ModelError("Run forward before backward.")
            dx, share = bottom[0].writable_grad(), self.xp.empty(self._shape, self.dtype)
            dx[...] = 0
            for (pooler, shape), part in zip(self._levels, self._parts(top[0].grad), strict=True):
                pooler.backward(bottom[0].array, part.copy().reshape(shape), share)
                dx += share

"""BatchNorm, Scale and ReLU in one pass over an image whose channels are last, each way.

Sums are taken over blocks of pixels that the shape alone decides, and joined in float64.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...runtime.device import Array
from ..buffers import Buffer, Pointer, ceil_div, round_up
from ..views import View
from . import calls
from .calls import Queue
from .program import ProgramBuilder
from .simd import Vector, fma, load, prefetch, store, where_at_least, where_greater
from .target import LANES
from .tasks import Kernel, inline

_CENTER, _SCALE, _SECOND_MAP = 0, 1, 3
_EPS, _VARIANCE, _PLAIN, _WEIGHTED, _DY_FACTOR, _X_FACTOR, _OFFSET, _ROWS = range(6, 14)
"""Rows of a table with a column for each channel."""
UNCHANGED = 0.0, 1.0, 0.0
_SAMPLES = 16
"""The pixels that give a block's rough mean."""
_READ_AHEAD = 2048
_PARTS = 3
"""A block has up to so many sums for each channel."""


class _Image(NamedTuple):
    at: Pointer
    step: int


class _Job(NamedTuple):
    x: _Image
    dy: _Image
    result: _Image
    """An image, or a row of sums for each block."""
    table: Pointer
    channels: int
    """Filled up to whole vectors."""
    pixels: int
    block: int
    slope: float
    ceiling: float
    uses_batch: bool


@inline
def _pixels(job: _Job, task: int) -> range:
    return range(task * job.block, min((task + 1) * job.block, job.pixels))


@inline
def _latest_first(job: _Job, task: int) -> int:
    """The steps before and after a sum go the other way, so each begins with what is cached."""
    return (job.pixels - 1) // job.block - task


@inline
def _at(image: _Image, pixel: int, channel: int) -> Pointer:
    return image.at + (pixel * image.step + channel)


@inline
def _stream(image: _Image, pixel: int, channel: int) -> Pointer:
    """As `_at`, for a walk through the whole image."""
    at = _at(image, pixel, channel)
    prefetch(at + _READ_AHEAD)
    return at


@inline
def _row(job: _Job, row: int, channel: int) -> Vector:
    return load(job.table + (row * job.channels + channel))


@inline
def _map(job: _Job, x: Vector, row: int, channel: int) -> tuple[Vector, Vector]:
    centred = x - _row(job, row, channel)
    return centred, centred * _row(job, row + 1, channel) + _row(job, row + 2, channel)


@inline
def _mapped(job: _Job, pixel: int, channel: int) -> tuple[Vector, Vector]:
    """x - c, and u, which is rounded as the layers would round it one by one."""
    centred, first = _map(job, load(_stream(job.x, pixel, channel)), 0, channel)
    return centred, _map(job, first, _SECOND_MAP, channel)[1]


@inline
def _gated(job: _Job, pixel: int, channel: int) -> tuple[Vector, Vector]:
    """x - c, and the gradient of u."""
    centred, u = _mapped(job, pixel, channel)
    factor = where_at_least(u, job.ceiling, 0, where_greater(u, 0, 1, job.slope))
    return centred, load(_stream(job.dy, pixel, channel)) * factor


@Kernel
def _forward(job: _Job, task: int, like: Vector) -> None:
    for pixel in _pixels(job, task):
        for channel in range(0, job.channels, LANES):
            u = _mapped(job, pixel, channel)[1]
            y = where_greater(0, u, like + job.slope * u, u)
            store(
                _stream(job.result, pixel, channel), where_greater(y, job.ceiling, job.ceiling, y)
            )


@Kernel
def _backward(job: _Job, task: int, like: Vector) -> None:
    for pixel in _pixels(job, task):
        for channel in range(0, job.channels, LANES):
            centred, gradient = _gated(job, pixel, channel)
            dx = gradient * _row(job, _DY_FACTOR, channel)
            if job.uses_batch:
                dx += fma(centred, _row(job, _X_FACTOR, channel), _row(job, _OFFSET, channel))
            store(_at(job.result, pixel, channel), dx)


@Kernel
def _sums(job: _Job, task: int, like: Vector) -> None:
    task = _latest_first(job, task)
    plain, weighted = _at(job.result, task, 0), _at(job.result, task, job.channels)
    for channel in range(0, 2 * job.channels, LANES):
        store(plain + channel, like)
    for pixel in _pixels(job, task):
        for channel in range(0, job.channels, LANES):
            centred, gradient = _gated(job, pixel, channel)
            store(plain + channel, load(plain + channel) + gradient)
            store(weighted + channel, fma(gradient, centred, load(weighted + channel)))


@Kernel
def _moments(job: _Job, task: int, like: Vector) -> None:
    """The block's rough mean, and the sums of the deviations from it and of their squares."""
    task = _latest_first(job, task)
    pixels, rough = _pixels(job, task), _at(job.result, task, 0)
    plain, squares = rough + job.channels, rough + 2 * job.channels
    for channel in range(0, job.channels, LANES):
        first, gaps = load(_at(job.x, pixels.start, channel)), like
        for pixel in range(pixels.start, min(pixels.start + _SAMPLES, pixels.stop)):
            gaps += load(_at(job.x, pixel, channel)) - first
        store(rough + channel, first + gaps / min(_SAMPLES, len(pixels)))
        store(plain + channel, like)
        store(squares + channel, like)
    for pixel in pixels:
        for channel in range(0, job.channels, LANES):
            deviation = load(_stream(job.x, pixel, channel)) - load(rough + channel)
            store(plain + channel, load(plain + channel) + deviation)
            store(squares + channel, fma(deviation, deviation, load(squares + channel)))


@inline
def _block_sum(job: _Job, first: int, part: int, channel: int) -> np.float64:
    """Of the block that starts at pixel `first`."""
    return np.float64(_at(job.result, first // job.block, channel)[part * job.channels])


@Kernel
def _join_moments(job: _Job, task: int, like: Vector) -> None:
    for channel in range(task * LANES, (task + 1) * LANES):
        column, mean, variance = job.table + channel, np.float64(0), np.float64(0)
        for first in range(0, job.pixels, job.block):
            count = min(job.block, job.pixels - first)
            mean += count * _block_sum(job, first, 0, channel) + _block_sum(job, first, 1, channel)
        mean /= job.pixels
        for first in range(0, job.pixels, job.block):
            count, gap = (
                min(job.block, job.pixels - first),
                _block_sum(job, first, 0, channel) - mean,
            )
            variance += gap * (2 * _block_sum(job, first, 1, channel) + count * gap)
            variance += _block_sum(job, first, 2, channel)
        rounded = np.float32(0 if variance < 0 else variance / job.pixels)
        column[_CENTER * job.channels], column[_VARIANCE * job.channels] = mean, rounded
        column[_SCALE * job.channels] = 1 / math.sqrt(
            np.float64(rounded + column[_EPS * job.channels])
        )


@Kernel
def _join_sums(job: _Job, task: int, like: Vector) -> None:
    """Also the factors by which the gradient flows through the moments, if it does."""
    for channel in range(task * LANES, (task + 1) * LANES):
        column, plain, weighted = job.table + channel, np.float64(0), np.float64(0)
        for first in range(0, job.pixels, job.block):
            plain += _block_sum(job, first, 0, channel)
            weighted += _block_sum(job, first, 1, channel)
        column[_PLAIN * job.channels], column[_WEIGHTED * job.channels] = plain, weighted
        scale = np.float64(column[_SCALE * job.channels])
        share = -np.float64(column[_DY_FACTOR * job.channels]) / job.pixels
        column[_X_FACTOR * job.channels] = share * weighted * scale * scale
        column[_OFFSET * job.channels] = share * plain


def _lower(
    builder: ProgramBuilder,
    kernels: Sequence[Kernel[_Job]],
    x: View,
    dy: View | None,
    result: View | None,
    table: View,
    settings: tuple[float, float, bool],
) -> None:
    """One kernel that writes `result`, or one that sums each block and one that joins them."""
    pixels, channels = x.count // x.shape[1], table.shape[1]
    block = min(max(ceil_div(pixels, 16), 32), 512)
    blocks, values = ceil_div(pixels, block), _Image(*builder.pixels(x))
    gradient = _Image(*builder.pixels(dy)) if dy else values
    home = result and calls.home_for(builder, result)
    sums = _Image(Pointer(Buffer(blocks * _PARTS * channels)), _PARTS * channels)
    target = _Image(home.at, home.pixel_step or 0) if home else sums
    job = _Job(values, gradient, target, table.at, channels, pixels, block, *settings)
    builder.count_work(x.count)
    for tasks, kernel in zip((blocks, channels // LANES), kernels, strict=False):
        builder.add(tasks, kernel(job))
    if home and result:
        calls.deliver(builder, home, result)


class Maps:
    """y = min(max(u, 0) + slope·min(u, 0), ceiling), where u is x after two maps (x - c)·s + t.

    The methods add calls to a queue. The vectors that they fill are there once it has run.
    """

    def __init__(
        self,
        channels: int,
        coefficients: Sequence[Array | float] = UNCHANGED * 2,
        slope: float = 1.0,
        ceiling: float = math.inf,
        uses_batch: bool = False,
    ) -> None:
        """`coefficients` are c, s and t of each map."""
        self._table = np.zeros((_ROWS, round_up(channels, LANES)), np.float32)
        self.rows = self._table[:, :channels]
        for index, values in enumerate(coefficients):
            self.rows[index] = values
        self._settings = slope, ceiling, uses_batch

    @property
    def moments(self) -> tuple[Array, Array]:
        return self.rows[_CENTER], self.rows[_VARIANCE]

    @property
    def sums(self) -> tuple[Array, Array]:
        """Σ du and Σ du·(x - c), with the first map's c."""
        return self.rows[_PLAIN], self.rows[_WEIGHTED]

    def standardize(self, queue: Queue, x: Array, eps: float) -> None:
        """Fill `moments`, and make the first map of them."""
        self.rows[_EPS] = eps
        self._add(queue, (_moments, _join_moments), x)

    def forward(self, queue: Queue, x: Array, y: Array) -> None:
        self._add(queue, (_forward,), x, result=y)

    def add_up(self, queue: Queue, x: Array, dy: Array | None = None) -> None:
        """Fill `sums`. Without `dy`, `x` stands for it too."""
        self._add(queue, (_sums, _join_sums), x, dy)

    def set_derivative(self, *factors: Array | float) -> None:
        """As a `ChannelMap` gives it. After `standardize`, `add_up` finds b and c from a."""
        for row, values in enumerate(factors, _DY_FACTOR):
            self.rows[row] = values

    def backward(self, queue: Queue, x: Array, dy: Array, dx: Array) -> None:
        self._add(queue, (_backward,), x, dy, dx)

    def _add(
        self,
        queue: Queue,
        kernels: tuple[Kernel[_Job], ...],
        x: Array,
        dy: Array | None = None,
        result: Array | None = None,
    ) -> None:
        queue.add(_lower, kernels, x, dy, result, self._table, self._settings)

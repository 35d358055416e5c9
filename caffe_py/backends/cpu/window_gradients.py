"""What training needs of windows that slide over each channel alone."""

from typing import NamedTuple

import numpy as np

from ...maths.window import LOWEST, Window
from ...runtime.device import Array
from ..buffers import Buffer, Offsets, Pointer, ceil_div, round_up
from ..views import Image, View
from .calls import deliver, home_for
from .program import ProgramBuilder
from .simd import Vector, as_float, fma, load, prefetch, store, where_greater, where_same
from .target import LANES
from .tasks import Kernel, inline, variants

_WEIGHTED, _WINNERS = range(2)


class _Links(NamedTuple):
    """For each place along an axis, the places that windows join it to, and by which taps."""

    starts: Offsets
    others: Offsets
    taps: Offsets


def _links(window: Window, axis: int, x: View, y: View, from_input: bool) -> _Links:
    size, outputs = x.shape[2 + axis], y.shape[2 + axis]
    kernel, stride, pad, dilation = (setting[axis] for setting in window)
    output, tap = np.indices((outputs, min(kernel, ceil_div(size + pad, dilation)))).reshape(2, -1)
    cell = output * stride - pad + tap * dilation
    output, tap, cell = (each[(cell >= 0) & (cell < size)] for each in (output, tap, cell))
    own, other, count = (cell, output, size) if from_input else (output, cell, outputs)
    order = np.argsort(own, kind="stable")
    starts = np.searchsorted(own[order], np.arange(count + 1))
    return _Links(*map(_table, (starts, other[order], tap[order])))


def _table(values: Array) -> Offsets:
    return Offsets(Buffer(contents=values.astype(np.int32)))


class _Job(NamedTuple):
    """Each pixel of `target` comes from those of `source` that it is linked to."""

    source: Image
    target: Image
    down: _Links
    across: _Links
    table: Pointer
    """Weights as [tap][channel], or the winners' cells in the layout of the pooled image."""
    kernel_width: int
    tasks: int


@inline
def _lines(job: _Job, task: int) -> range:
    lines = job.target.images * job.target.height
    return range(lines * task // job.tasks, lines * (task + 1) // job.tasks)


@Kernel
def _pool_with_cells(job: _Job, task: int, like: Vector) -> None:
    x, y, down, across = job.source, job.target, job.down, job.across
    for line in _lines(job, task):
        image, row = divmod(line, y.height)
        for column in range(y.width):
            pixel = (line * y.width + column) * y.pixel_step
            for channel in range(0, y.channels, LANES):
                best, winner = like + LOWEST, where_same(like, like, as_float(-1), like)
                for i in range(down.starts[row], down.starts[row + 1]):
                    at = x.at + (image * x.image_step + down.others[i] * x.row_step + channel)
                    for j in range(across.starts[column], across.starts[column + 1]):
                        value = load(at + across.others[j] * x.pixel_step)
                        prefetch(at + (across.others[j] + 8) * x.pixel_step)
                        cell = as_float(down.others[i] * x.width + across.others[j])
                        winner = where_greater(value, best, cell, winner)
                        best = where_greater(value, best, value, best)
                store(y.at + (pixel + channel), best)
                store(job.table + (pixel + channel), winner)


@inline
def _gather(job: _Job, task: int, method: int, zero: Vector) -> None:
    dy, dx, down, across = job.source, job.target, job.down, job.across
    tap_step = -(-dx.channels // LANES) * LANES
    for line in _lines(job, task):
        image, row = divmod(line, dx.height)
        for column in range(dx.width):
            target = dx.at + (line * dx.width + column) * dx.pixel_step
            cell = as_float(row * dx.width + column)
            for channel in range(0, dx.channels, LANES):
                store(target + channel, zero)
            for i in range(down.starts[row], down.starts[row + 1]):
                for j in range(across.starts[column], across.starts[column + 1]):
                    pixel = image * dy.image_step + down.others[i] * dy.row_step
                    pixel += across.others[j] * dy.pixel_step
                    tap = (down.taps[i] * job.kernel_width + across.taps[j]) * tap_step
                    table = job.table + (tap if method == _WEIGHTED else pixel)
                    for channel in range(0, dx.channels, LANES):
                        share, total = load(dy.at + (pixel + channel)), load(target + channel)
                        if method == _WEIGHTED:
                            total = fma(share, load(table + channel), total)
                        else:
                            total += where_same(load(table + channel), cell, share, 0)
                        store(target + channel, total)


_GATHERS = variants(_gather, _WEIGHTED, _WINNERS)


def _add_step(
    builder: ProgramBuilder,
    kernel: Kernel[_Job],
    x: View,
    y: View,
    table: View,
    window: Window,
    is_backward: bool,
) -> None:
    source, target = (y, x) if is_backward else (x, y)
    taps = window.kernel[0] * window.kernel[1]
    tasks = builder.tasks_for((x.count + y.count * taps) * 3 / LANES)
    down, across = (_links(window, axis, x, y, is_backward) for axis in range(2))
    job = _Job(source.image, target.image, down, across, table.at, window.kernel[1], tasks)
    builder.add(tasks, kernel(job))


def max_pool(builder: ProgramBuilder, x: View, y: View, cells: View, window: Window) -> None:
    """All have their channels last, and `cells` has the strides of `y`."""
    _add_step(builder, _pool_with_cells, x, y, cells, window, False)


def max_pool_backward(
    builder: ProgramBuilder, dy: View, cells: View, dx: View, window: Window
) -> None:
    if dy.strides != cells.strides:
        room = Buffer(cells.shape[0] * cells.strides[0])
        dy = builder.copy(dy, View(Pointer(room), cells.shape, cells.strides))
    home = home_for(builder, dx)
    _add_step(builder, _GATHERS[_WINNERS], home, dy, cells, window, True)
    deliver(builder, home, dx)


def depthwise_transposed(
    builder: ProgramBuilder, dy: View, taps: View, dx: View, window: Window
) -> None:
    """`taps` has a row of weights for each tap, filled up to whole vectors."""
    assert taps.shape[1] == round_up(dx.shape[1], LANES)
    dy, home = builder.with_channels_last(dy), home_for(builder, dx)
    _add_step(builder, _GATHERS[_WEIGHTED], home, dy, taps, window, True)
    deliver(builder, home, dx)

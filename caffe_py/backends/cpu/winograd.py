"""Winograd convolution on 6x6 patches: F(4,3), and with the same transforms F(3,4) and F(2,5).

A larger kernel is cut into blocks, whose shifted inputs act as further channels. A dilated one
works on every `dilation`-th pixel. The interpolation points are 0, ±2/3, ±3/2 and infinity: they
keep the transforms' coefficients, and so the rounding, small. winograd_repair.py redoes the outputs
in which it would still show.
"""

import functools
from typing import NamedTuple

import numpy as np

from ...maths.window import LOWEST, Window
from ...runtime.device import Array, Shape
from ...runtime.pixels import spaced
from ..buffers import Buffer, Pointer, ceil_div, round_up, shared_zeros
from ..epilogue import Epilogue
from ..views import Image, View, offsets
from . import contraction, winograd_repair
from .contraction import TILE_ROWS, Contraction, Panels
from .epilogue import finish
from .program import ProgramBuilder
from .simd import Vector, at_least, fma, load, local_vectors, prefetch, store, zeros
from .target import LANES
from .tasks import Kernel, inline

PLANES = 36
_A, _B = 2 / 3, 3 / 2
_CACHED_WEIGHTS = 1_500_000
"""Up to this many transformed weights can be read again for every few tiles."""
_TILE_BLOCK = 2400
"""Tiles times channels, in and out, of a task that takes its tiles through all three stages."""

_Six = tuple[Vector, Vector, Vector, Vector, Vector, Vector]


class Tiling(NamedTuple):
    """How the output, of `height` by `width`, is covered by tiles of `size` pixels a side."""

    size: int
    blocks_down: int
    blocks_across: int
    dilation: int
    height: int
    width: int
    down: int
    across: int
    count: int  # type: ignore[assignment]

    @property
    def blocks(self) -> int:
        return self.blocks_down * self.blocks_across


def tiling_for(window: Window, shape: Shape) -> Tiling | None:
    """The cheapest tiling of an output of `shape`, if the window allows one."""
    (kh, kw), dilation = window.kernel, window.dilation[0]
    if window.stride != (1, 1) or min(kh, kw) < 2 or window.dilation[1] != dilation:
        return None
    size = _tile_size(kh, kw)
    span = size * dilation
    down, across = (n // span * dilation + min(n % span, dilation) for n in shape[2:])
    blocks = ceil_div(kh, 7 - size), ceil_div(kw, 7 - size)
    return Tiling(
        size, *blocks, dilation, shape[2], shape[3], down, across, shape[0] * down * across
    )


@functools.cache
def _tile_size(kh: int, kw: int) -> int:
    return min(
        (4, 3, 2), key=lambda size: ceil_div(kh, 7 - size) * ceil_div(kw, 7 - size) / size**2
    )


def cycles(tiling: Tiling, channels: int, outputs: int) -> float:
    depth = tiling.blocks * channels
    vectors = tiling.blocks * ceil_div(channels, LANES) + ceil_div(outputs, LANES)
    return PLANES * contraction.cycles(tiling.count, depth, outputs) + 160 * tiling.count * vectors


class Planes(NamedTuple):
    """Transformed tiles as [plane][tile][channel]."""

    at: Pointer
    plane_step: int
    tile_step: int
    channels: int
    tiles_per_task: int


class _Input(NamedTuple):
    tiling: Tiling
    planes: Planes
    x: Image
    pad_top: int
    pad_left: int
    skipped: int = 0
    """How many tiles come before those of `planes`."""


class _Output(NamedTuple):
    tiling: Tiling
    planes: Planes
    bias: Pointer
    epilogue: Epilogue
    y: Pointer
    pixel_step: int
    is_pooled: bool


@inline
def _origin(tiling: Tiling, tile: int) -> tuple[int, int, int]:
    rest, column = divmod(tile, tiling.across)
    image, row = divmod(rest, tiling.down)
    gap = tiling.dilation * (tiling.size - 1)
    return image, row + row // tiling.dilation * gap, column + column // tiling.dilation * gap


@inline
def _six(at: Pointer, step: int) -> _Six:
    return (
        load(at),
        load(at + step),
        load(at + 2 * step),
        load(at + 3 * step),
        load(at + 4 * step),
        load(at + 5 * step),
    )


@inline
def _evaluate(source: Pointer, source_step: int, target: Pointer, step: int) -> None:
    """Six pixels to the six points' inputs."""
    d0, d1, d2, d3, d4, d5 = _six(source, source_step)
    even_a, odd_a = fma(-_B * _B, d2, d4), fma(-_B * _B, d1, d3)
    even_b, odd_b = fma(-_A * _A, d2, d4), fma(-_A * _A, d1, d3)
    store(target, fma(-_A * _A, d2, even_a) + d0)
    store(target + step, fma(_A, odd_a, even_a))
    store(target + 2 * step, fma(-_A, odd_a, even_a))
    store(target + 3 * step, fma(_B, odd_b, even_b))
    store(target + 4 * step, fma(-_B, odd_b, even_b))
    store(target + 5 * step, fma(-_A * _A - _B * _B, d3, d5) + d1)


@inline
def _interpolate(source: Pointer, step: int, size: int) -> tuple[Vector, Vector, Vector, Vector]:
    """The six points' products to `size` pixels."""
    zero, a, minus_a, b, minus_b, infinity = _six(source, step)
    even_a, odd_a, even_b, odd_b = a + minus_a, a - minus_a, b + minus_b, b - minus_b
    y1 = fma(_A, odd_a, _B * odd_b)
    y2 = fma(_A * _A, even_a, _B * _B * even_b)
    y3 = fma(_A * _A * _A, odd_a, fma(_B * _B * _B, odd_b, infinity))
    if size == 2:
        y1 += infinity
    elif size == 3:
        y2 += infinity
    return zero + even_a + even_b, y1, y2, y3


@inline
def _transform_patch(job: _Input, x: Pointer, top: int, left: int, target: Pointer) -> None:
    dilation, plane_step = job.tiling.dilation, job.planes.plane_step
    patch, half = local_vectors(), local_vectors()
    row_step, pixel_step = dilation * job.x.row_step, dilation * job.x.pixel_step
    corner = x + (top * job.x.row_step + left * job.x.pixel_step)
    first_row, end_row = _inside(top, job.x.height, dilation)
    first_column, end_column = _inside(left, job.x.width, dilation)
    is_whole = (end_row - first_row) * (end_column - first_column) == PLANES
    if not is_whole:
        for i in range(PLANES * LANES):
            patch[i] = 0
    for channel in range(0, job.planes.channels, LANES):
        source, down, across = corner + channel, row_step, pixel_step
        if not is_whole:
            for i in range(first_row, end_row):
                for j in range(first_column, end_column):
                    store(patch + (6 * i + j) * LANES, load(source + (i * down + j * across)))
            source, down, across = patch, 6 * LANES, LANES
        for j in range(6):
            _evaluate(source + j * across, down, half + j * LANES, 6 * LANES)
        for i in range(6):
            ahead = corner + (i * row_step + 6 * pixel_step + 4 * channel)  # the next tile's
            for line in range(0, 4 * LANES, 16):
                prefetch(ahead + line)
            planes = target + (6 * i * plane_step + channel)
            _evaluate(half + 6 * i * LANES, LANES, planes, plane_step)


@inline
def _inside(start: int, size: int, dilation: int) -> tuple[int, int]:
    """Which of six pixels from `start` on lie in an axis of `size`."""
    if start >= 0 and start + 5 * dilation < size:
        return 0, 6
    first = min(max(-(start // dilation), 0), 6)
    return first, max(min(-((start - size) // dilation), 6), first)


@Kernel
def _transform_input(job: _Input, task: int, like: Vector) -> None:
    tiling, planes = job.tiling, job.planes
    shift = (7 - tiling.size) * tiling.dilation
    first = task * planes.tiles_per_task
    for tile in range(first, min(first + planes.tiles_per_task, tiling.count)):
        image, row, column = _origin(tiling, job.skipped + tile)
        target = planes.at + tile * planes.tile_step
        for i in range(tiling.blocks_down):
            for j in range(tiling.blocks_across):
                top, left = row - job.pad_top + i * shift, column - job.pad_left + j * shift
                _transform_patch(job, job.x.at + image * job.x.image_step, top, left, target)
                target += planes.channels


@inline
def _spread(source: Pointer, source_step: int, size: int, target: Pointer, step: int) -> None:
    """The transpose of `_interpolate`. Of four pixels, those beyond `size` are zero."""
    y0, y1 = load(source), load(source + source_step)
    y2, y3 = load(source + 2 * source_step), load(source + 3 * source_step)
    even_a, odd_a = fma(_A * _A, y2, y0), fma(_A * _A, y3, y1)
    even_b, odd_b = fma(_B * _B, y2, y0), fma(_B * _B, y3, y1)
    store(target, y0)
    store(target + step, fma(_A, odd_a, even_a))
    store(target + 2 * step, fma(-_A, odd_a, even_a))
    store(target + 3 * step, fma(_B, odd_b, even_b))
    store(target + 4 * step, fma(-_B, odd_b, even_b))
    store(target + 5 * step, load(source + (size - 1) * source_step))


@Kernel
def _transform_gradient(job: _Input, task: int, like: Vector) -> None:
    tiling, planes, dy, patch, half = (
        job.tiling,
        job.planes,
        job.x,
        local_vectors(),
        local_vectors(),
    )
    size, dilation, first = tiling.size, tiling.dilation, task * planes.tiles_per_task
    for tile in range(first, min(first + planes.tiles_per_task, tiling.count)):
        image, row, column = _origin(tiling, job.skipped + tile)
        rows = min(size, _inside(row, dy.height, dilation)[1])
        columns = min(size, _inside(column, dy.width, dilation)[1])
        corner = dy.at + (image * dy.image_step + row * dy.row_step + column * dy.pixel_step)
        for i in range(16 if rows * columns < 16 else 0):
            store(patch + i * LANES, like)
        for channel in range(0, planes.channels, LANES):
            source = corner + channel
            down, across = dilation * dy.row_step, dilation * dy.pixel_step
            if rows * columns < 16:
                for i in range(rows):
                    for j in range(columns):
                        store(patch + (4 * i + j) * LANES, load(source + (i * down + j * across)))
                source, down, across = patch, 4 * LANES, LANES
            for j in range(4):
                _spread(source + j * across, down, size, half + j * LANES, 4 * LANES)
            for i in range(6):
                at = planes.at + (tile * planes.tile_step + 6 * i * planes.plane_step + channel)
                _spread(half + 4 * i * LANES, LANES, size, at, planes.plane_step)


@inline
def _write_row(job: _Output, half: Pointer, pixel: int, columns: int, channel: int) -> None:
    bias, dilation = load(job.bias + channel), job.tiling.dilation
    y, step = job.y + (pixel * job.pixel_step + channel), dilation * job.pixel_step
    y0, y1, y2, y3 = _interpolate(half, LANES, job.tiling.size)
    for next_tile in range(4, 8):
        prefetch(y + next_tile * step)
    store(y, finish(job.epilogue, y0 + bias, pixel, channel))
    if columns > 1:
        store(y + step, finish(job.epilogue, y1 + bias, pixel + dilation, channel))
    if columns > 2:
        store(y + 2 * step, finish(job.epilogue, y2 + bias, pixel + 2 * dilation, channel))
    if columns > 3:
        store(y + 3 * step, finish(job.epilogue, y3 + bias, pixel + 3 * dilation, channel))


@inline
def _write_pooled_row(
    job: _Output, half: Pointer, rows: int, pixel: int, columns: int, channel: int
) -> None:
    """Up to two rows through a 2x2 max pool."""
    bias, y = load(job.bias + channel), job.y + (pixel * job.pixel_step + channel)
    left = right = zeros(LANES) + LOWEST
    for i in range(rows):
        y0, y1, y2, y3 = _interpolate(half + 6 * i * LANES, LANES, job.tiling.size)
        left = at_least(left, finish(job.epilogue, y0 + bias, 0, channel))
        if columns > 1:
            left = at_least(left, finish(job.epilogue, y1 + bias, 0, channel))
        right = at_least(right, finish(job.epilogue, y2 + bias, 0, channel))
        if columns > 3:
            right = at_least(right, finish(job.epilogue, y3 + bias, 0, channel))
    store(y, left)
    if columns > 2:
        store(y + job.pixel_step, right)


@Kernel
def _transform_output(job: _Output, task: int, like: Vector) -> None:
    tiling, planes, half = job.tiling, job.planes, local_vectors()
    height, width, dilation = tiling.height, tiling.width, tiling.dilation
    first = task * planes.tiles_per_task
    for tile in range(first, min(first + planes.tiles_per_task, tiling.count)):
        image, row, column = _origin(tiling, tile)
        rows = min(tiling.size, _inside(row, height, dilation)[1])
        columns = min(tiling.size, _inside(column, width, dilation)[1])
        for channel in range(0, planes.channels, LANES):
            source = planes.at + (tile * planes.tile_step + channel)
            for j in range(6):
                at = source + j * planes.plane_step
                y0, y1, y2, y3 = _interpolate(at, 6 * planes.plane_step, tiling.size)
                store(half + j * LANES, y0)
                store(half + (6 + j) * LANES, y1)
                store(half + (12 + j) * LANES, y2)
                store(half + (18 + j) * LANES, y3)
            if job.is_pooled:
                for i in range(0, rows, 2):
                    line = image * ((height + 1) // 2) + (row + i) // 2
                    pixel = line * ((width + 1) // 2) + column // 2
                    at = half + 6 * i * LANES
                    _write_pooled_row(job, at, min(rows - i, 2), pixel, columns, channel)
            else:
                for i in range(rows):
                    pixel = (image * height + row + i * dilation) * width + column
                    _write_row(job, half + 6 * i * LANES, pixel, columns, channel)


def convolve(
    builder: ProgramBuilder,
    x: View,
    window: Window,
    tiling: Tiling,
    weights: Panels,
    plain: winograd_repair.Weights,
    epilogue: Epilogue,
    y: View,
) -> None:
    """Add the steps for one group. If `y` is smaller than the tiling says, it is max-pooled 2x2."""
    channels, outputs = x.shape[1], y.shape[1]
    padded, columns = round_up(channels, LANES), weights.per_group * weights.width
    depth = tiling.blocks * padded
    tasks = builder.tasks_for(cycles(tiling, channels, outputs))
    per_task = max(_TILE_BLOCK // (depth + columns) // TILE_ROWS, 2) * TILE_ROWS
    per_task = min(per_task, round_up(ceil_div(tiling.count, tasks), TILE_ROWS))
    # Chained, the stages keep their tiles in the cache, but read all weights for every few tiles.
    is_chained = (
        PLANES * depth * columns <= _CACHED_WEIGHTS
        and tiling.count * (depth + columns) >= 3 * depth * columns
        and tiling.count >= 2 * TILE_ROWS * builder.threads
    )
    if not is_chained:
        per_task = ceil_div(tiling.count, tasks)
    before = _planes(tiling, depth, padded, per_task, is_chained)
    after = _planes(tiling, columns, outputs, per_task, is_chained)
    spread = _transform_input(_Input(tiling, before, x.image, *window.pad))
    product = Contraction(
        x=before.at,
        rows=offsets((tiling.count,), (before.tile_step,)),
        taps=offsets((tiling.blocks, channels), (padded, 1)),
        x_group_step=before.plane_step,
        row_count=tiling.count,
        weights=weights,
        bias=shared_zeros(PLANES * columns),
        y=after.at,
        y_row_step=after.tile_step,
        y_group_step=after.plane_step,
        epilogue=Epilogue(),
        x_row_step=before.tile_step,
    )
    is_pooled = y.shape[2:] != (tiling.height, tiling.width)
    gather = _transform_output(
        _Output(tiling, after, plain.bias, epilogue, y.at, y.strides[3], is_pooled)
    )
    tasks = ceil_div(tiling.count, per_task)
    surveyed, survey = winograd_repair.survey(x, plain.peaks, tasks)
    if is_chained:
        builder.add(tasks, spread, survey, *contraction.in_bands(product, per_task), gather)
    else:
        builder.add(tasks, spread, survey)
        contraction.contract(builder, product)
        builder.add(tasks, gather)
    size = tiling.height, tiling.width
    winograd_repair.repair(builder, surveyed, window, size, tiling.size, plain, epilogue, y)


def _planes(tiling: Tiling, room: int, channels: int, per_task: int, is_private: bool) -> Planes:
    """An odd number of cache lines between planes keeps the 36 of them in different cache sets."""
    lines = ceil_div(room * (per_task if is_private else tiling.count), 16) | 1
    buffer = Buffer(PLANES * lines * 16, is_private=is_private)
    at = Pointer(buffer, drift=-per_task * room if is_private else 0)
    return Planes(at, lines * 16, room, channels, per_task)


def transform_both(
    builder: ProgramBuilder,
    x: View,
    dy: View,
    window: Window,
    tiling: Tiling,
    tiles: range,
    columns: int,
) -> tuple[Planes, Planes]:
    """Some tiles of the input and of the output's gradient, for the weights' gradient."""
    padded, some = round_up(x.shape[1], LANES), tiling._replace(count=len(tiles))
    vectors = (tiling.blocks * padded + columns) // LANES
    per_task = ceil_div(len(tiles), builder.tasks_for(160 * len(tiles) * vectors))
    before = _planes(some, spaced(tiling.blocks * padded), padded, per_task, False)
    after = _planes(some, spaced(columns), dy.shape[1], per_task, False)
    builder.add(
        ceil_div(len(tiles), per_task),
        _transform_input(_Input(some, before, x.image, window.pad[0], window.pad[1], tiles.start)),
        _transform_gradient(_Input(some, after, dy.image, 0, 0, tiles.start)),
    )
    return before, after


@functools.cache
def weight_transform(kh: int, kw: int, size: int) -> Array:
    """How much each tap adds to each plane of each block: (planes, blocks, taps)."""
    points, taps = np.array([0, _A, -_A, _B, -_B]), 7 - size
    gaps = points[:, None] - points + np.eye(5)
    block = np.vstack(
        [points[:, None] ** np.arange(taps) / gaps.prod(1)[:, None], np.eye(taps)[-1]]
    )
    down, across = (
        np.kron(np.eye(ceil_div(k, taps)), block)[:, :k].reshape(-1, 6, k) for k in (kh, kw)
    )
    matrix = np.einsum("aiy,bjx->ijabyx", down, across).reshape(PLANES, -1, kh * kw)
    return np.ascontiguousarray(matrix, np.float32)

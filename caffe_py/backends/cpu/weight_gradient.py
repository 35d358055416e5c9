"""A convolution's weight gradient: the contraction's tile, summed over pixels.

Its rows are the input's taps and channels, and its panels the output's gradient as that lies.
Pixels are cut into parts by the shapes alone, so sums do not depend on the number of threads.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from ...maths.window import Window
from ...runtime.device import Array, Shape
from ..buffers import Buffer, Offsets, Pointer, ceil_div, round_up, shared_zeros
from ..epilogue import Epilogue, per_channel
from ..views import View, offsets, window_offsets
from . import contraction, packing, sparse, winograd, winograd_repair
from .calls import Queue
from .contraction import TILE_ROWS, multiply_tile, tile_rows
from .convolution import padded_for
from .copies import Steps, copy_block
from .packing import Layout
from .program import ProgramBuilder
from .simd import Vector, load, prefetch, store
from .target import LANES
from .tasks import Kernel, inline

_RUN = 128
"""The pixels of a panel that stay in the first-level cache while the rows pass."""
_MOST_PARTS, _PARTS_VALUES = 16, 1 << 18
"""Each part has sums of its own. Together they may have so many."""
_TASK_VALUES = 1 << 16
"""A task's sums stay in the second-level cache."""
_SLAB = 1 << 20
"""The transformed values that stay in the last-level cache between Winograd's stages."""
_CYCLES_TO_UNPACK = 2.5
_MOST_UNEVEN = 16
"""How many times the input that the gradients typically meet the largest one may be."""


class _Product(NamedTuple):
    """sums[group][panel][row][lane] = Σₖ x[rows[row] + pixels[k]] · y[k][panel][lane]"""

    x: Pointer
    rows: Offsets
    pixels: Offsets
    x_group_step: int
    y: Pointer
    y_step: int
    y_group_step: int
    sums: Pointer
    groups: int
    per_group: int
    width: int
    row_count: int
    pixel_count: int
    x_step: int = 0
    """If the rows are a pixel's channels, and the pixels follow each other evenly."""
    adds: bool = False
    """Whether to go on from what `sums` holds."""


class _Job(NamedTuple):
    product: _Product
    parts: int
    panel_blocks: int
    row_blocks: int
    rows_per_block: int
    panels_per_unit: int
    is_done: Pointer
    """Where a task's sparse kernel tells its dense one."""


@inline
def _share(job: _Job, task: int) -> tuple[Pointer, int, int, int, int, int, int]:
    """The part's sums, the first and last row, and the start and stop of pixels and of panels."""
    p, unit = job.product, job.panels_per_unit
    rest, row_block = divmod(task, job.row_blocks)
    part, block = divmod(rest, job.panel_blocks)
    panels, first = p.groups * p.per_group, row_block * job.rows_per_block
    units = -(-panels // unit)
    return (
        p.sums + part * panels * p.row_count * p.width,
        first,
        min(first + job.rows_per_block, p.row_count) - 1,
        p.pixel_count * part // job.parts,
        p.pixel_count * (part + 1) // job.parts,
        units * block // job.panel_blocks * unit,
        min(units * (block + 1) // job.panel_blocks * unit, panels),
    )


class _Sparse(NamedTuple):
    job: _Job
    block: Pointer
    """A block of pixels, in a row for each channel."""
    block_rows: Offsets
    zeros: Pointer
    epilogue: Epilogue = Epilogue()


@Kernel
def _sum_sparse(s: _Sparse, task: int, like: Vector) -> None:
    p, nonzero = s.job.product, 0
    sums, first, last, start, stop, first_panel, end_of_panels = _share(s.job, task)
    x, rows, end = p.x + first, last + 1 - first, end_of_panels * p.width
    for sample in range(1, 2 * sparse.SAMPLES, 2):
        pixel = start + (stop - start) * sample // (2 * sparse.SAMPLES)
        nonzero += sparse.count_nonzero(x + pixel * p.x_step, rows)
    s.job.is_done[0] = is_sparse = nonzero < sparse.MOST_NONZERO * sparse.SAMPLES * rows
    for k in range(start, is_sparse * stop, sparse.BLOCK):
        count, y = min(sparse.BLOCK, stop - k), p.y + k * p.y_step
        copy_block(x + k * p.x_step, s.block, rows, count, Steps(1, p.x_step, sparse.BLOCK, 1))
        for pixel in range(k + count, k + 2 * count):
            for line in range(0, rows, 16):
                prefetch(x + (pixel * p.x_step + line))
        for column in range(first_panel * p.width, end, sparse.COLUMNS):
            columns = sparse.quarters_from(column, end)
            ahead = sparse.COLUMNS
            if column + ahead >= end:
                ahead = count * p.y_step + first_panel * p.width - column
            target = sparse.in_panels(sums + first * p.width, columns, p.row_count, p.width)
            sparse.add_block(
                s.block,
                s.block_rows,
                0,
                rows - 1,
                count,
                sparse.in_rows(y, columns, p.y_step),
                sparse.in_rows(y + ahead, columns, p.y_step),
                target if k > start else sparse.in_rows(s.zeros, columns, 0),
                target,
                columns,
                s.epilogue,
                False,
            )


@Kernel
def _sum_pixels(job: _Job, task: int, like: Vector) -> None:
    if job.is_done[0]:
        return
    p, width = job.product, job.product.width
    all_sums, first, last, start, stop, first_panel, end_of_panels = _share(job, task)
    runs = -(-(stop - start) // _RUN)
    for run in range(runs):
        k = start + (stop - start) * run // runs
        depth = start + (stop - start) * (run + 1) // runs - k
        pixels, following = p.pixels + k, p.pixels[min(k + depth, p.pixel_count - 1)]
        x_step = p.pixels[min(k + 1, p.pixel_count - 1)] - p.pixels[k]
        for panel in range(first_panel, end_of_panels):
            group, column = divmod(panel, p.per_group)
            x = p.x + group * p.x_group_step
            y = p.y + (group * p.y_group_step + k * p.y_step + column * width)
            sums = all_sums + panel * p.row_count * width
            for row in range(first, last + 1, TILE_ROWS):
                r0, r1, r2, r3, r4, r5 = rows = tile_rows(row, last)
                totals = like, like, like, like, like, like
                if run or p.adds:
                    s0, s1 = load(sums + r0 * width, like), load(sums + r1 * width, like)
                    s2, s3 = load(sums + r2 * width, like), load(sums + r3 * width, like)
                    s4, s5 = load(sums + r4 * width, like), load(sums + r5 * width, like)
                    totals = s0, s1, s2, s3, s4, s5
                # The first tiles fetch the panel's next run, and the others that of their rows.
                line = (row - first) // TILE_ROWS * 16
                ahead, pace = y + (depth * p.y_step + line), p.y_step
                if line >= width:
                    ahead, pace = x + (p.rows[row] + following), x_step
                t0, t1, t2, t3, t4, t5 = multiply_tile(
                    totals, x, p.rows, rows, pixels, depth, y, p.y_step, ahead, pace, y, 0, False
                )
                store(sums + r0 * width, t0)
                store(sums + r1 * width, t1)
                store(sums + r2 * width, t2)
                store(sums + r3 * width, t3)
                store(sums + r4 * width, t4)
                store(sums + r5 * width, t5)


def _add_step(builder: ProgramBuilder, p: _Product, parts: int) -> None:
    panels = p.groups * p.per_group
    tasks = builder.tasks_for(contraction.cycles(p.row_count, p.pixel_count, panels * p.width))
    blocks = max(ceil_div(min(tasks, 4 * builder.threads), parts), 1)
    blocks = max(blocks, ceil_div(panels * p.width * p.row_count, _TASK_VALUES))
    unit = sparse.panels_per_unit(panels, p.width) if p.x_step and p.groups == 1 else 1
    panel_blocks = min(blocks, max(p.groups, ceil_div(panels, 4)))
    rows = ceil_div(p.row_count, ceil_div(blocks, panel_blocks))
    rows = round_up(rows, TILE_ROWS if unit == 1 else 16)
    is_done = Pointer(Buffer(1, is_private=True)) if unit > 1 else shared_zeros(1)
    job = _Job(p, parts, panel_blocks, ceil_div(p.row_count, rows), rows, unit, is_done)
    kernels = [_sum_pixels(job, p.width)]
    if unit > 1:
        block = Pointer(Buffer(rows * sparse.BLOCK, is_private=True))
        block_rows, zeros = offsets((rows,), (sparse.BLOCK,)), shared_zeros(panels * p.width)
        kernels.insert(0, _sum_sparse(_Sparse(job, block, block_rows, zeros)))
    builder.add(parts * panel_blocks * job.row_blocks, *kernels)


def add_weight_gradient(
    queue: Queue, x: Array, y: Array, window: Window, groups: int, gradient: Array
) -> None:
    """`y` is the output's gradient."""
    tiling = _worthwhile_tiling(x.shape[1], y.shape, window) if groups == 1 else None
    if tiling and _meet_evenly(queue, x, y, window):
        queue.add(_by_winograd, x, y, gradient, window, tiling)
    else:
        queue.add(_directly, x, y, gradient, window, groups)


def _layout(gradient: View, groups: int) -> Layout:
    outputs, taps = gradient.shape[0] // groups, math.prod(gradient.shape[2:])
    width = contraction.panel_width(outputs)
    return Layout(groups, outputs, gradient.shape[1], taps, width, 1, taps)


def _directly(
    builder: ProgramBuilder, x: View, y: View, gradient: View, window: Window, groups: int
) -> None:
    (n, _, h, w), layout, y = y.shape, _layout(gradient, groups), builder.with_even_pixels(y)
    _, outputs, channels, taps, *_ = layout
    x = padded_for(builder, x, window, (h, w), planar=x.shape[1] < 8 and x.strides[1] != 1)
    window_steps, tap_steps = window_offsets(x, window)
    parts = max(min(_MOST_PARTS, _PARTS_VALUES // layout.size, n * h * w // (4 * _RUN)), 1)
    product = _Product(
        x=x.at,
        rows=offsets((*window.kernel, channels), (*tap_steps, x.strides[1])),
        pixels=offsets((n, h, w), window_steps),
        x_group_step=channels * x.strides[1],
        y=y.at,
        y_step=y.pixel_step or 0,
        y_group_step=outputs,
        sums=Pointer(Buffer(parts * layout.size)),
        groups=groups,
        per_group=layout.panels // groups,
        width=layout.width,
        row_count=taps * channels,
        pixel_count=n * h * w,
        x_step=(x.pixel_step or 0) * (window.kernel == window.stride == (1, 1)),
    )
    _add_step(builder, product, parts)
    packing.add_unpacked(builder, layout, product.sums, parts, None, gradient.at)


@functools.lru_cache(1024)
def _worthwhile_tiling(channels: int, shape: Shape, window: Window) -> winograd.Tiling | None:
    tiling, (n, outputs, h, w) = winograd.tiling_for(window, shape), shape
    if tiling is None or min(channels, outputs) < 8:
        return None
    unpacking = winograd.PLANES * tiling.blocks * channels * outputs * _CYCLES_TO_UNPACK
    direct = contraction.cycles(math.prod(window.kernel) * channels, n * h * w, outputs)
    return (
        tiling if 1.1 * (winograd.cycles(tiling, channels, outputs) + unpacking) < direct else None
    )


@np.errstate(invalid="ignore")
def _meet_evenly(queue: Queue, x: Array, y: Array, window: Window) -> bool:
    """Whether Winograd's rounding stays small beside the true sums. Not if anything is infinite.

    It multiplies each gradient by its whole tile. Normalize, for one, gives huge gradients just
    where the input is blank or faint, and there the tile's other values would swamp the result.
    """
    inputs, gradients = (np.empty((len(each), *each.shape[2:]), np.float32) for each in (x, y))
    queue.add(_survey, x, inputs, y, gradients)
    queue.flush()
    (h, w), (top, left) = y.shape[2:], np.array(window.kernel) // 2 * window.dilation
    padded = np.pad(inputs, [(0, 0), *((pad, pad) for pad in window.pad)])
    weights = np.square(gradients, dtype=np.float64)
    met = (weights * np.square(padded[:, top : top + h, left : left + w], dtype=np.float64)).sum()
    return bool(weights.sum() * float(inputs.max()) ** 2 <= _MOST_UNEVEN**2 * met < math.inf)


def _survey(builder: ProgramBuilder, x: View, inputs: View, y: View, gradients: View) -> None:
    for image, levels in ((x, inputs), (y, gradients)):
        tasks, ones = builder.tasks_for(image.count / 4), per_channel(1.0, image.shape[1])
        _, call = winograd_repair.survey(builder.with_channels_last(image), ones, tasks, levels.at)
        builder.add(tasks, call)


def _by_winograd(
    builder: ProgramBuilder,
    x: View,
    y: View,
    gradient: View,
    window: Window,
    tiling: winograd.Tiling,
) -> None:
    """Each plane has a product of its own, of the transformed tiles of `x` and of `y`."""
    x, y = builder.with_channels_last(x), builder.with_channels_last(y)
    layout = _layout(gradient, 1)._replace(planes=winograd.PLANES, blocks=tiling.blocks)
    padded, columns = round_up(layout.channels, LANES), layout.panels * layout.width
    values = winograd.PLANES * (tiling.blocks * padded + columns)
    slabs = ceil_div(tiling.count, max(_SLAB // values, 2 * _RUN))
    sums = Pointer(Buffer(layout.size))
    for slab in range(slabs):
        tiles = range(tiling.count * slab // slabs, tiling.count * (slab + 1) // slabs)
        before, after = winograd.transform_both(builder, x, y, window, tiling, tiles, columns)
        product = _Product(
            x=before.at,
            rows=offsets((tiling.blocks, layout.channels), (padded, 1)),
            pixels=offsets((len(tiles),), (before.tile_step,)),
            x_group_step=before.plane_step,
            y=after.at,
            y_step=after.tile_step,
            y_group_step=after.plane_step,
            sums=sums,
            groups=winograd.PLANES,
            per_group=layout.panels,
            width=layout.width,
            row_count=tiling.blocks * layout.channels,
            pixel_count=len(tiles),
            adds=slab > 0,
        )
        _add_step(builder, product, 1)
    shares = winograd.weight_transform(*window.kernel, tiling.size)
    packing.add_unpacked(builder, layout, sums, 1, shares, gradient.at)

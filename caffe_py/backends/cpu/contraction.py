"""The one matrix product: y[p, o] = bias[o] + Σₖ x[rows[p] + taps[k]] · weights[k, o].

The two offset tables make it a direct convolution, an inner product, Winograd's middle stage or a
weight gradient. Weights come in panels of as many columns as a register tile is wide.
"""

import functools
from typing import NamedTuple

from ..buffers import Buffer, Offsets, Pointer, ceil_div, round_up, shared_zeros
from ..epilogue import Epilogue
from . import sparse
from .bfloat16 import dot
from .epilogue import finish
from .program import ProgramBuilder
from .simd import Vector, do_not_unroll, fma, lanes_of, load, prefetch, store
from .target import LANES, REGISTERS
from .tasks import Call, Kernel, inline, variants

TILE_ROWS = 6
_RELATIVE_COST = {1: 1.4, 2: 1.0} if REGISTERS == 16 else {1: 1.5, 2: 1.08, 4: 1.0}
"""Of a multiply-add, by the registers in a tile's row: narrow tiles wait for their loads."""
_INPUT_BLOCK = 80_000
"""How many input values stay in the second-level cache while the weights stream past."""
_CACHED_WEIGHTS, _CACHED_INPUT = 70_000, 250_000
"""With fewer weights and more input than this, it is the input that has to be fetched ahead."""
_READ_AHEAD = 1024

_Tile = tuple[Vector, Vector, Vector, Vector, Vector, Vector]
_Rows = tuple[int, int, int, int, int, int]


class Panels(NamedTuple):
    """Weights as [group][panel][depth][width]."""

    at: Pointer
    groups: int
    per_group: int
    depth: int
    width: int
    has_pairs: bool = False
    """Of bfloat16, as the input then has."""


class Contraction(NamedTuple):
    x: Pointer
    rows: Offsets
    taps: Offsets
    x_group_step: int
    row_count: int
    weights: Panels
    bias: Pointer
    y: Pointer
    y_row_step: int
    y_group_step: int
    epilogue: Epilogue
    x_row_step: int = 0
    """If the rows follow each other evenly."""
    run: int = 0
    """How many taps at a time are neighbours in `x`, if it can be read in whole vectors."""


class _Job(NamedTuple):
    product: Contraction
    rows_per_task: int
    panel_parts: int
    x_per_task: int
    is_done: Pointer
    """Where a task's sparse kernel tells its dense one."""
    panels_per_unit: int
    """Parts consist of whole units."""


@inline
def _share(job: _Job, task: int) -> tuple[int, int, int, int]:
    """The task's first and last row, its first panel, and the end of its panels."""
    c, unit = job.product, job.panels_per_unit
    block, part = divmod(task, job.panel_parts)
    first, panels = block * job.rows_per_task, c.weights.groups * c.weights.per_group
    units = -(-panels // unit)
    start, stop = units * part // job.panel_parts, units * (part + 1) // job.panel_parts
    last = min(first + job.rows_per_task, c.row_count) - 1
    return first, last, start * unit, min(stop * unit, panels)


@inline
def _emit(c: Contraction, y: Pointer, row: int, channel: int, value: Vector) -> None:
    store(y + row * c.y_row_step, finish(c.epilogue, value, row, channel))


@inline
def _add_product(has_pairs: int, x: float, weights: Vector, total: Vector) -> Vector:
    return dot(x, weights, total) if has_pairs else fma(x, weights, total)


@inline
def _lone_row(c: Contraction, x: Pointer, panel: int, has_pairs: int, like: Vector) -> Vector:
    """What is left of 7x7 pixels, or all of an inner product at batch 1."""
    depth, width = c.weights.depth, lanes_of(like)
    at, even, odd = c.weights.at + panel * depth * width, load(c.bias + panel * width, like), like
    if c.row_count > 1:  # in the other rows' order, or it would not tie with its equals
        for k in range(depth):
            even = _add_product(has_pairs, x[c.taps[k]], load(at + k * width, like), even)
        return even
    for k in range(depth):
        prefetch(at + (k * width + _READ_AHEAD))
        even, odd = odd, _add_product(has_pairs, x[c.taps[k]], load(at + k * width, like), even)
    return even + odd


@inline
def tile_rows(first: int, last: int) -> _Rows:
    """The last is repeated to fill the tile."""
    p1, p2, p3 = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    return first, p1, p2, p3, min(first + 4, last), min(first + 5, last)


@inline
def multiply_tile(
    totals: _Tile,
    x: Pointer,
    starts: Offsets,
    rows: _Rows,
    taps: Offsets,
    depth: int,
    panel: Pointer,
    panel_step: int,
    ahead: Pointer,
    pace: int,
    x_ahead: Pointer,
    x_pace: int,
    has_pairs: int,
) -> _Tile:
    """Add to each row's total. Meanwhile, two runs of memory are fetched, each at its pace."""
    x0, x1, x2 = x + starts[rows[0]], x + starts[rows[1]], x + starts[rows[2]]
    x3, x4, x5 = x + starts[rows[3]], x + starts[rows[4]], x + starts[rows[5]]
    y0, y1, y2, y3, y4, y5 = totals
    for k in range(depth):
        do_not_unroll()
        tap, weights = taps[k], load(panel + k * panel_step, y0)
        if lanes_of(y0) > LANES:  # a narrow tile has no loads to spare
            prefetch(ahead)
            prefetch(x_ahead)
        ahead, x_ahead = ahead + pace, x_ahead + x_pace
        y0 = _add_product(has_pairs, x0[tap], weights, y0)
        y1 = _add_product(has_pairs, x1[tap], weights, y1)
        y2 = _add_product(has_pairs, x2[tap], weights, y2)
        y3 = _add_product(has_pairs, x3[tap], weights, y3)
        y4 = _add_product(has_pairs, x4[tap], weights, y4)
        y5 = _add_product(has_pairs, x5[tap], weights, y5)
    return y0, y1, y2, y3, y4, y5


@inline
def _contract(job: _Job, task: int, has_pairs: int, like: Vector) -> None:
    if job.is_done[0]:
        return
    c = job.product
    depth, width = c.weights.depth, c.weights.width
    first, last, first_panel, end_of_panels = _share(job, task)
    end_of_tiles = last if (last - first) % TILE_ROWS == 0 else last + 1
    # Between them, the tiles of one panel fetch the next.
    tiles = (last - first) // TILE_ROWS + 1
    pace = min(16, -(-width // tiles))
    x_pace = min(16, -(-job.x_per_task // (c.weights.per_group * tiles * depth)))
    for panel in range(first_panel, end_of_panels):
        group, column = divmod(panel, c.weights.per_group)
        x, y = c.x + group * c.x_group_step, c.y + (group * c.y_group_step + column * width)
        ahead = c.weights.at + (panel + 1) * depth * width
        x_ahead = x + (c.rows[first] + column * tiles * depth * x_pace)
        x_ahead += c.x_group_step if c.weights.groups > 1 else job.x_per_task
        for row in range(first, end_of_tiles, TILE_ROWS):
            p0, p1, p2, p3, p4, p5 = rows = tile_rows(row, last)
            b, at = load(c.bias + panel * width, like), c.weights.at + panel * depth * width
            y0, y1, y2, y3, y4, y5 = multiply_tile(
                (b, b, b, b, b, b),
                x,
                c.rows,
                rows,
                c.taps,
                depth,
                at,
                lanes_of(like),
                ahead,
                pace,
                x_ahead,
                x_pace,
                has_pairs,
            )
            ahead, x_ahead = ahead + depth * pace, x_ahead + depth * x_pace
            _emit(c, y, p0, panel * width, y0)
            _emit(c, y, p1, panel * width, y1)
            _emit(c, y, p2, panel * width, y2)
            _emit(c, y, p3, panel * width, y3)
            _emit(c, y, p4, panel * width, y4)
            _emit(c, y, p5, panel * width, y5)
        if end_of_tiles == last:
            _emit(c, y, last, panel * width, _lone_row(c, x + c.rows[last], panel, has_pairs, like))


_KERNELS = variants(_contract, False, True)


@Kernel
def _contract_sparse(job: _Job, task: int, like: Vector) -> None:
    """The sums wait in `y` from one block of taps to the next."""
    c, nonzero = job.product, 0
    at, depth, width = c.weights.at, c.weights.depth, lanes_of(like)
    first, last, first_panel, end_of_panels = _share(job, task)
    for sample in range(1, 2 * sparse.SAMPLES, 2):
        x = c.x + c.rows[first + (last - first) * sample // (2 * sparse.SAMPLES)]
        for k in range(0, depth, c.run):
            nonzero += sparse.count_nonzero(x + c.taps[k], c.run)
    job.is_done[0] = is_sparse = nonzero < sparse.MOST_NONZERO * sparse.SAMPLES * depth
    for column in range(first_panel * width, is_sparse * end_of_panels * width, sparse.COLUMNS):
        columns, k = sparse.quarters_from(column, end_of_panels * width), 0
        y, start = sparse.in_rows(c.y, columns, c.y_row_step), sparse.in_rows(c.bias, columns, 0)
        while k < depth:
            end = k + min(sparse.BLOCK, c.run - k % c.run)
            ahead = at + (sparse.COLUMNS * depth if end == depth else end * width)
            sparse.add_block(
                c.x + c.taps[k],
                c.rows,
                first,
                last,
                end - k,
                sparse.in_panels(at + k * width, columns, depth, width),
                sparse.in_panels(ahead, columns, depth, width),
                start,
                y,
                columns,
                c.epilogue,
                end == depth,
            )
            k, start = end, y


def cycles(rows: int, depth: int, columns: int) -> float:
    """About how long one core takes."""
    return round_up(rows, TILE_ROWS) * (depth + 4) * round_up(columns, LANES) / (2 * LANES)


def _panels_per_unit(product: Contraction) -> int:
    """More than 1 if zeros may be skipped."""
    weights = product.weights
    is_plain = weights.groups == 1 and not weights.has_pairs
    suits = is_plain and product.run >= sparse.BLOCK // 2 and product.row_count > 1
    return sparse.panels_per_unit(weights.per_group, weights.width) if suits else 1


def _calls(
    product: Contraction, rows_per_task: int, parts: int = 1, x_per_task: int = 0
) -> list[Call]:
    unit, weights = _panels_per_unit(product), product.weights
    is_done = Pointer(Buffer(1, is_private=True)) if unit > 1 else shared_zeros(1)
    job = _Job(product, rows_per_task, parts, x_per_task, is_done, unit)
    dense = _KERNELS[weights.has_pairs](job, weights.width)
    return [_contract_sparse(job, weights.width), dense] if unit > 1 else [dense]


def in_bands(product: Contraction, rows_per_task: int) -> list[Call]:
    """Each task computes all columns of its rows."""
    return _calls(product, rows_per_task)


def contract(builder: ProgramBuilder, product: Contraction) -> None:
    """Add the product as a step. Tasks take blocks of rows, and parts of the columns."""
    weights, rows = product.weights, product.row_count
    panels = weights.groups * weights.per_group
    tasks = builder.tasks_for(cycles(rows, weights.depth, panels * weights.width))
    streams_input = (
        weights.groups == 1
        and product.x_row_step * rows > _CACHED_INPUT
        and panels * weights.width * weights.depth <= _CACHED_WEIGHTS
    )
    block = _INPUT_BLOCK // 4 if streams_input else _INPUT_BLOCK
    blocks = ceil_div(rows, max(block // weights.depth, 8 * TILE_ROWS))
    if weights.groups == 1:
        blocks = max(blocks, min(tasks, rows // max(panels * weights.width // 4, 4 * TILE_ROWS)))
    units = ceil_div(panels, _panels_per_unit(product))
    if blocks * units < 8 * builder.threads and units % builder.threads and tasks > 1:
        blocks = round_up(blocks, builder.threads)
    rows_per_task = round_up(ceil_div(rows, blocks), TILE_ROWS)
    blocks = ceil_div(rows, rows_per_task)
    parts, x_per_task = min(ceil_div(tasks, blocks), units), product.x_row_step * rows_per_task
    builder.add(
        blocks * parts,
        *_calls(product, rows_per_task, parts, (streams_input or weights.groups > 1) * x_per_task),
    )


@functools.cache
def panel_width(columns: int) -> int:
    def cost(registers: int) -> float:
        return round_up(columns, registers * LANES) * _RELATIVE_COST[registers]

    return min(_RELATIVE_COST, key=cost) * LANES

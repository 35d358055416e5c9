"""The one matrix product, which a table of taps makes a convolution or an inner product.

Padding is never stored: a tap outside the image counts as zero. Where there are too few tiles to
fill the GPU, the depth is split into parts, which a second kernel adds up.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from ...maths.window import Window
from ...runtime.device import Array, Device, Shape
from ..buffers import Buffer, Offsets, Pointer, ceil_div, shared_table, shared_zeros
from ..epilogue import Epilogue
from ..views import Axis, View, axes_of
from . import windows
from .filters import STEP, Filters
from .jobs import Module
from .program import QUAD, ProgramBuilder, is_in_quads

_OUTSIDE = 1 << 30
"""A tap so many rows down is outside any image."""
_FEW_CHANNELS = 8

# Estimates in cycles, from NVIDIA's figures. They have not been fitted to a device.
_MULTIPLY_ADDS_PER_CYCLE = 128
_LOAD_CYCLES = 700
_LAUNCH_CYCLES = 4000
_VALUES_PER_CYCLE = 400
_PARTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)


class Tile(NamedTuple):
    rows: int
    columns: int
    own_rows: int
    own_columns: int
    resident: int
    """The blocks that share a multiprocessor, which limits each thread's registers."""

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.own_rows * self.own_columns)

    @property
    def cycles(self) -> float:
        """Of a step. The fewer sums a thread has, the more it waits for shared memory."""
        loads = 2 * (self.own_rows + self.own_columns) / (self.own_rows * self.own_columns)
        fetches = 8 / self.rows + 16 / self.columns
        return self.rows * self.columns * STEP / _MULTIPLY_ADDS_PER_CYCLE * (0.5 + loads + fetches)

    def constants(self, in_quads: bool) -> dict[str, int]:
        resident = self.resident if in_quads else self.resident // 2  # four times the taps
        sizes = {name.upper(): value for name, value in self._asdict().items()}
        return sizes | {"RESIDENT": resident, "STEP": STEP, "IN_QUADS": in_quads}


TILES = (
    Tile(64, 128, 8, 8, resident=3),
    Tile(128, 64, 8, 8, resident=3),
    Tile(64, 64, 8, 4, resident=4),
    Tile(128, 32, 8, 4, resident=4),
    Tile(32, 32, 4, 4, resident=8),
    Tile(16, 64, 4, 4, resident=8),
)
"""Two blocks of 128 x 128 would leave a thread 128 registers, which some compilers exceed."""


class Contraction(NamedTuple):
    x: Pointer
    image_step: int
    x_group_step: int
    down: Axis
    across: Axis
    taps: Offsets
    weights: Pointer
    groups: int
    rows: int
    columns: int
    """Of a group."""
    steps: int
    steps_per_part: int
    bias: Pointer
    epilogue: Epilogue
    y: Pointer
    y_row_step: int
    y_part_step: int = 0


class Parts(NamedTuple):
    sums: Pointer
    parts: int
    rows: int
    row_step: int
    columns: int
    per_group: int
    outputs: int
    bias: Pointer
    epilogue: Epilogue
    y: Pointer
    y_row_step: int


MODULE, JOINING = Module("contraction", Contraction), Module("parts", Parts)


def convolve(
    builder: ProgramBuilder,
    x: View,
    filters: Filters,
    window: Window,
    shape: Shape,
    residual: View | None = None,
    home: View | None = None,
) -> View:
    """The output, of `shape`. It goes to `home` if that suits the kernel."""
    if filters.is_depthwise:
        return windows.slide(builder, x, window, shape, "weighted", filters)
    if x.shape[1] >= _FEW_CHANNELS and (x.strides[1] != 1 or filters.channels % QUAD == 0):
        x = builder.with_channels_last(x)
    fits = home is not None and home.shape == shape and is_in_quads(home) and not shape[1] % QUAD
    y = home if home is not None and fits else builder.image(shape)
    in_quads = is_in_quads(x) and filters.channels % QUAD == 0
    taps = window, filters.channels, x.strides[1:], in_quads
    job = Contraction(
        x.at,
        x.strides[0],
        filters.channels * x.strides[1],
        *axes_of(x, window, shape),
        taps=Offsets(shared_table(("taps", *taps), lambda: _tap_table(*taps))),
        weights=filters.weights,
        groups=filters.groups,
        rows=y.count // shape[1],
        columns=filters.columns,
        steps=filters.steps,
        steps_per_part=filters.steps,
        bias=filters.bias,
        epilogue=filters.epilogue.adding(residual and builder.with_even_pixels(residual)),
        y=y.at,
        y_row_step=y.strides[3],
    )
    _contract(builder, job, filters.per_group, in_quads)
    return y


def multiply(builder: ProgramBuilder, x: View, filters: Filters, axis: int) -> View:
    """An inner product over the axes from `axis` on, as a convolution of single pixels."""
    count = math.prod(x.shape[:axis])
    pixels = builder.reshape(x, (count, filters.channels, 1, 1))
    y = convolve(builder, pixels, filters, Window.whole((1, 1)), (count, filters.outputs, 1, 1))
    return builder.reshape(y, (*x.shape[:axis], filters.outputs))


def _tap_table(window: Window, channels: int, strides: Shape, in_quads: bool) -> Array:
    """Rows of (offset, rows down, columns across, unused). The kernel reads one step ahead."""
    stride = QUAD if in_quads else 1
    row, column, channel = np.indices((*window.kernel, channels // stride)).reshape(3, -1)
    down, across = row * window.dilation[0], column * window.dilation[1]
    offsets = channel * stride * strides[0] + down * strides[1] + across * strides[2]
    table = np.full((len(offsets) + 2 * STEP, 4), (0, _OUTSIDE, 0, 0), np.int32)
    table[: len(offsets), :3] = np.column_stack([offsets, down, across])
    return table


def _contract(builder: ProgramBuilder, job: Contraction, per_group: int, in_quads: bool) -> None:
    tile, steps = tiling(job.rows, job.columns, job.groups, job.steps, _processors(builder.gpu))
    parts, joining = ceil_div(job.steps, steps), None
    if parts > 1 or (job.groups > 1 and per_group != job.columns):
        width, target = job.groups * job.columns, (job.bias, job.epilogue, job.y, job.y_row_step)
        sums, outputs = Pointer(Buffer(parts * job.rows * width)), job.groups * per_group
        joining = Parts(sums, parts, job.rows, width, job.columns, per_group, outputs, *target)
        job = job._replace(steps_per_part=steps, bias=shared_zeros(width), epilogue=Epilogue())
        job = job._replace(y=sums, y_row_step=width, y_part_step=job.rows * width)
    blocks = parts * _tiles(tile, job.rows, job.columns, job.groups)
    builder.add(MODULE.in_blocks("contract", job, blocks, tile.threads, **tile.constants(in_quads)))
    if joining:
        builder.add(JOINING.in_threads("join_parts", joining, joining.rows * joining.outputs))


def _tiles(tile: Tile, rows: int, columns: int, groups: int) -> int:
    return groups * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)


def tiling(rows: int, columns: int, groups: int, steps: int, processors: int) -> tuple[Tile, int]:
    """The tile, and the steps of each part of the depth, that should take the least time."""

    def cycles(choice: tuple[Tile, int]) -> float:
        tile, own_steps = choice
        parts = ceil_div(steps, own_steps)
        blocks = ceil_div(parts * _tiles(tile, rows, columns, groups), processors)
        # A processor has four schedulers, and a block of two warps keeps only two of them busy.
        busy = max(blocks, 4 * windows.WARP / tile.threads) * tile.cycles
        step = max(busy, ceil_div(blocks, tile.resident) * _LOAD_CYCLES)
        joining = _LAUNCH_CYCLES + 2 * parts * rows * columns * groups / _VALUES_PER_CYCLE
        return (own_steps + 2) * step + (parts > 1) * joining

    return min(((tile, ceil_div(steps, parts)) for tile in TILES for parts in _PARTS), key=cycles)


@functools.cache
def _processors(gpu: Device) -> int:
    return int(gpu.xp.cuda.Device().attributes["MultiProcessorCount"])

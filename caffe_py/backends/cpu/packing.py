"""Between filters in Caffe's layout and the panels that the contraction reads or writes.

Panels are [plane][panel][block][channel][width]. A direct convolution has one plane, and a block
for each tap. Winograd's has 36, and each of its blocks is a mixture of the taps.
"""

from typing import NamedTuple

import numpy as np

from ...runtime.device import Array
from ..buffers import Buffer, Pointer, aligned_copy, ceil_div, round_up, shared_table
from ..views import View
from .bfloat16 import paired
from .copies import Steps, copy_block
from .program import ProgramBuilder
from .simd import Vector, at_least, fma, load, magnitude, prefetch, store, where_greater
from .target import LANES
from .tasks import Kernel, inline

_SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)
_PIECE = 4608
"""How many weights are handled at a time, within the first-level cache."""
_FEW_ROWS = 16
_ROUNDING = 2.0**-21
"""Of the sum of the terms' magnitudes, for the tap of a filter at which that is largest."""


class Layout(NamedTuple):
    groups: int
    outputs: int
    """Of one group."""
    channels: int
    taps: int
    width: int
    planes: int
    blocks: int
    channels_per_place: int = 1
    """2 for bfloat16."""
    is_transposed: bool = False
    """Whether the filters, which then have one tap and one group, lie as [channel][output]."""

    @property
    def panels(self) -> int:
        return self.groups * ceil_div(self.outputs, self.width)

    @property
    def size(self) -> int:
        depth = self.blocks * self.channels // self.channels_per_place
        return self.planes * self.panels * depth * self.width


class _Job(NamedTuple):
    layout: Layout
    filters: Pointer
    panels: Pointer
    shares: Pointer
    """[plane][block][tap], unless there is a block for each tap."""
    is_mixed: bool
    by_channel: Pointer
    by_tap: Pointer
    piece: int
    """In channels."""
    pieces: int
    tasks: int


class _Piece(NamedTuple):
    panel: int
    outputs: int
    channels: int
    filters: Pointer
    panels: Pointer
    plane_step: int
    block_step: int


@inline
def _pieces(job: _Job, task: int) -> range:
    return range(job.pieces * task // job.tasks, job.pieces * (task + 1) // job.tasks)


@inline
def _piece(job: _Job, index: int) -> _Piece:
    groups, outputs, channels, taps, width, _, blocks, sharing, is_transposed = job.layout
    per_group, block_step = -(-outputs // width), channels // sharing * width
    panel, part = divmod(index, -(-channels // job.piece))
    group, column = divmod(panel, per_group)
    first = part * job.piece
    start = ((group * outputs + column * width) * channels + first) * taps
    return _Piece(
        panel,
        min(width, outputs - column * width),
        min(job.piece, channels - first),
        job.filters + (first * outputs + column * width if is_transposed else start),
        job.panels + (panel * blocks * block_step + first // sharing * width),
        groups * per_group * blocks * block_step,
        block_step,
    )


class _Packing(NamedTuple):
    job: _Job
    scale: Pointer


@Kernel
def _pack(packing: _Packing, task: int, like: Vector) -> None:
    job = packing.job
    _, outputs, channels, taps, width, planes, blocks, sharing, is_transposed = job.layout
    for index in _pieces(job, task):
        piece = _piece(job, index)
        run = piece.channels * width
        for i in range(0, run * taps if piece.outputs < width else 0, LANES):
            store(job.by_channel + i, like)
        steps = (
            Steps(outputs, 1, width, 1) if is_transposed else Steps(1, channels * taps, width, 1)
        )
        copy_block(piece.filters, job.by_channel, piece.channels * taps, piece.outputs, steps)
        by_tap, step = (job.by_tap, run) if job.is_mixed else (piece.panels, piece.block_step)
        for lane in range(0, width, LANES):
            scale = load(packing.scale + (piece.panel * width + lane))
            for tap in range(taps):
                for place in range(piece.channels // sharing):
                    at = job.by_channel + ((place * sharing * taps + tap) * width + lane)
                    weights = load(at) * scale
                    # Dead channels decay to subnormal weights, which are very slow on some CPUs.
                    weights = where_greater(_SMALLEST_NORMAL, magnitude(weights), 0, weights)
                    if sharing == 2:
                        weights = paired(weights, load(at + taps * width) * scale)
                    store(by_tap + (tap * step + place * width + lane), weights)
        for mixture in range(planes * blocks if job.is_mixed else 0):
            plane, block = divmod(mixture, blocks)
            target = piece.panels + (plane * piece.plane_step + block * piece.block_step)
            for i in range(0, run, LANES):
                store(target + i, like)
            for tap in range(taps):
                share = job.shares[mixture * taps + tap]
                for i in range(0, run if share else 0, LANES):
                    store(target + i, fma(share, load(by_tap + (tap * run + i)), load(target + i)))


class _Unpacking(NamedTuple):
    job: _Job
    parts: int
    part_step: int


@Kernel
def _unpack(unpacking: _Unpacking, task: int, like: Vector) -> None:
    job = unpacking.job
    _, _, channels, taps, width, planes, blocks, _, _ = job.layout
    for index in _pieces(job, task):
        piece = _piece(job, index)
        run, sums = piece.channels * width, job.by_tap
        sizes, largest = sums + run, sums + 2 * run
        for i in range(0, run, LANES):
            store(largest + i, like)
        for tap in range(taps):
            for i in range(0, run, LANES):
                store(sums + i, like)
                store(sizes + i, like)
            for mixture in range(planes * blocks) if job.is_mixed else range(tap, tap + 1):
                share = job.shares[mixture * taps + tap] if job.is_mixed else np.float32(1)
                plane, block = divmod(mixture, blocks)
                source = piece.panels + (plane * piece.plane_step + block * piece.block_step)
                for _ in range(unpacking.parts if share else 0):
                    for i in range(0, run, LANES):
                        term = share * load(source + i)
                        store(sums + i, load(sums + i) + term)
                        store(sizes + i, load(sizes + i) + magnitude(term))
                    source += unpacking.part_step
            for channel in range(piece.channels):
                for lane in range(0, width, LANES):
                    i, place = channel * width + lane, (channel * taps + tap) * width + lane
                    store(job.by_channel + place, load(sums + i))
                    store(largest + i, at_least(load(largest + i), load(sizes + i)))
        # What is left of terms that cancel is an exact zero in Caffe, and Adam would tell.
        for channel in range(piece.channels if job.is_mixed else 0):
            for lane in range(0, width, LANES):
                noise = load(largest + (channel * width + lane)) * _ROUNDING
                for tap in range(taps):
                    at = job.by_channel + ((channel * taps + tap) * width + lane)
                    store(at, where_greater(noise, magnitude(load(at)), 0, load(at)))
        length = piece.channels * taps
        copy_block(job.by_channel, job.by_tap, piece.outputs, length, Steps(1, width, length, 1))
        for output in range(piece.outputs):
            source, target = job.by_tap + output * length, piece.filters + output * channels * taps
            for i in range(0, length - LANES + 1, LANES):
                store(target + i, load(target + i) + load(source + i))
            for i in range(length // LANES * LANES, length):
                target[i] += source[i]


class _Reversal(NamedTuple):
    source: Pointer
    target: Pointer
    outputs: int
    channels: int
    taps: int


@Kernel
def _reverse(job: _Reversal, task: int, like: Vector) -> None:
    outputs, taps = range(task * _FEW_ROWS, min((task + 1) * _FEW_ROWS, job.outputs)), job.taps
    for channel in range(job.channels):
        for output in outputs:
            source = job.source + (output * job.channels + channel) * taps
            target = job.target + (channel * job.outputs + output) * taps
            prefetch(source + 8 * taps)
            prefetch(target + 4 * job.outputs * taps)
            for tap in range(taps):
                target[tap] = source[taps - 1 - tap]


def reversed_filters(builder: ProgramBuilder, filters: View) -> Pointer:
    """(outputs, channels, *kernel) as (channels, outputs, *kernel), with each kernel flipped."""
    outputs, channels, height, width = filters.shape
    job = _Reversal(filters.at, Pointer(Buffer(filters.count)), outputs, channels, height * width)
    builder.count_work(filters.count)
    builder.add(ceil_div(outputs, _FEW_ROWS), _reverse(job))
    return job.target


def _job(
    builder: ProgramBuilder, layout: Layout, filters: Pointer, panels: Pointer, shares: Array | None
) -> _Job:
    piece = round_up(max(_PIECE // (layout.taps * layout.width), ceil_div(16, layout.taps)), 2)
    pieces = layout.panels * ceil_div(layout.channels, piece)
    size = piece * max(layout.taps, 3) * layout.width
    by_channel, by_tap = (Pointer(Buffer(size, is_private=True)) for _ in range(2))
    table = by_tap
    if shares is not None:
        table = Pointer(shared_table(shares.tobytes(), lambda: aligned_copy(shares)))
    tasks = min(builder.tasks_for(layout.size), pieces)
    is_mixed = shares is not None
    return _Job(layout, filters, panels, table, is_mixed, by_channel, by_tap, piece, pieces, tasks)


def pack(
    builder: ProgramBuilder,
    layout: Layout,
    filters: Pointer,
    scale: Pointer,
    shares: Array | None,
    panels: Pointer,
) -> None:
    """`scale` has a value for each column of the panels. `shares` is (planes, blocks, taps)."""
    job = _job(builder, layout, filters, panels, shares)
    builder.add(job.tasks, _pack(_Packing(job, scale)))


def add_unpacked(
    builder: ProgramBuilder,
    layout: Layout,
    panels: Pointer,
    parts: int,
    shares: Array | None,
    filters: Pointer,
) -> None:
    """The transpose of `pack`, of the sum of so many sets of panels, added to `filters`."""
    job = _job(builder, layout, filters, panels, shares)
    builder.add(job.tasks, _unpack(_Unpacking(job, parts, layout.size)))

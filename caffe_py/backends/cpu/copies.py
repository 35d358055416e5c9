"""Copies between layouts, and zero padding."""

import math
from typing import NamedTuple

from ...runtime.device import Shape
from .program import ProgramBuilder, ceil_div
from .simd import Vector, load, store, transpose_8x8
from .target import LANES
from .tasks import Kernel, Offsets, Pointer, inline
from .views import View, channels_last, offsets, row_major

_BLOCK = 4096


class _Side(NamedTuple):
    at: Pointer
    planes: Offsets
    row_step: int
    column_step: int


class _Copy(NamedTuple):
    """Planes of rows and columns, cut into blocks."""

    source: _Side
    target: _Side
    rows: int
    columns: int
    row_blocks: int
    column_blocks: int
    blocks: int
    tasks: int


@inline
def _copy_block(x: Pointer, y: Pointer, rows: int, columns: int, job: _Copy) -> None:
    x_row, x_column = job.source.row_step, job.source.column_step
    y_row, y_column = job.target.row_step, job.target.column_step
    if x_column == 1 and y_column == 1 and columns >= LANES:
        for i in range(rows):
            for start in range(0, columns, LANES):
                j = min(start, columns - LANES)
                store(y + (i * y_row + j), load(x + (i * x_row + j)))
    elif x_row == 1 and y_column == 1 and rows >= 8 and columns >= 8:
        for top in range(0, rows, 8):
            for left in range(0, columns, 8):
                i, j = min(top, rows - 8), min(left, columns - 8)
                transpose_8x8(x + (j * x_column + i), x_column, y + (i * y_row + j), y_row)
    else:
        if rows > columns:
            rows, columns = columns, rows
            x_row, x_column, y_row, y_column = x_column, x_row, y_column, y_row
        for i in range(rows):
            for j in range(columns):
                y[i * y_row + j * y_column] = x[i * x_row + j * x_column]


@inline
def _corner(side: _Side, plane: int, row: int, column: int) -> Pointer:
    return side.at + (int(side.planes[plane]) + row * side.row_step + column * side.column_step)


@Kernel
def _copy(job: _Copy, task: int, like: Vector) -> None:
    for block in range(job.blocks * task // job.tasks, job.blocks * (task + 1) // job.tasks):
        rest, j = divmod(block, job.column_blocks)
        plane, i = divmod(rest, job.row_blocks)
        top, left = job.rows * i // job.row_blocks, job.columns * j // job.column_blocks
        rows = job.rows * (i + 1) // job.row_blocks - top
        columns = job.columns * (j + 1) // job.column_blocks - left
        x, y = _corner(job.source, plane, top, left), _corner(job.target, plane, top, left)
        _copy_block(x, y, rows, columns, job)


def copy(builder: ProgramBuilder, source: View, target: View) -> View:
    """Copy between two views of one shape, touching nothing outside them. Returns `target`."""
    axes: list[tuple[int, int, int]] = []
    in_target_order = sorted(zip(target.strides, source.strides, source.shape, strict=True))
    for y_step, x_step, size in in_target_order:
        if axes and (y_step, x_step) == (axes[-1][0] * axes[-1][2], axes[-1][1] * axes[-1][2]):
            axes[-1] = (*axes[-1][:2], axes[-1][2] * size)
        elif size > 1:
            axes.append((y_step, x_step, size))
    axes += [(0, 0, 1)] * (3 - len(axes))
    y_column, x_column, columns = axes.pop(0)
    y_row, x_row, rows = axes.pop(next((i for i, axis in enumerate(axes) if axis[1] == 1), 0))
    y_steps, x_steps, planes = zip(*reversed(axes), strict=True)
    column_blocks = ceil_div(columns, _BLOCK if x_column == 1 else max(64, _BLOCK // rows))
    row_blocks = ceil_div(rows, max(_BLOCK * column_blocks // columns, 1))
    blocks = math.prod(planes) * row_blocks * column_blocks
    tasks = min(builder.tasks_for(source.count // 2), blocks)
    x = _Side(source.at, offsets(planes, x_steps), x_row, x_column)
    y = _Side(target.at, offsets(planes, y_steps), y_row, y_column)
    builder.add(tasks, _copy(_Copy(x, y, rows, columns, row_blocks, column_blocks, blocks, tasks)))
    return target


def reshape(builder: ProgramBuilder, view: View, shape: Shape) -> View:
    reshaped = view.reshaped(shape)
    if reshaped is None:
        reshaped = row_major(shape, copy(builder, view, row_major(view.shape)).at.buffer)
    return reshaped


def with_channels_last(builder: ProgramBuilder, image: View) -> View:
    return image if image.has_channels_last else copy(builder, image, channels_last(image.shape))


def with_even_pixels(builder: ProgramBuilder, image: View) -> View:
    """The image in a layout that has a `pixel_step`."""
    return image if image.pixel_step else copy(builder, image, channels_last(image.shape))


class _Border(NamedTuple):
    """Dense planes, each with `rows` runs of `width` values to keep, a `row_step` apart."""

    at: Pointer
    planes: int
    plane_step: int
    first: int
    rows: int
    width: int
    row_step: int


@Kernel
def _clear_border(job: _Border, task: int, like: Vector) -> None:
    for plane in range(job.planes):
        at, start = job.at + plane * job.plane_step, 0
        for row in range(job.rows + 1):
            stop = job.first + row * job.row_step if row < job.rows else job.plane_step
            for i in range(start, stop):
                at[i] = 0
            start = stop + job.width


def pad(builder: ProgramBuilder, image: View, before: Shape, after: Shape, planar: bool) -> View:
    """A copy of the image with rows and columns of zeros around it."""
    n, c, h, w = image.shape
    shape = (n, c, before[0] + h + after[0], before[1] + w + after[1])
    padded = row_major(shape) if planar else channels_last(shape, 1)
    inside = copy(builder, image, padded.part((0, 0, *before), image.shape))
    if shape != image.shape:
        planes = n * c if planar else n
        row_step, pixel = padded.strides[2:]
        border = _Border(
            padded.at, planes, padded.count // planes, inside.at.offset, h, w * pixel, row_step
        )
        builder.add(1, _clear_border(border))
    return padded

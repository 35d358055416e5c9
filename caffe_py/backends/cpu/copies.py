"""Copies between layouts, and zero padding."""

from typing import TYPE_CHECKING, NamedTuple

from ...runtime.device import Shape
from ...runtime.pixels import spaced
from ..buffers import Pointer, ceil_div, round_up, shared_zeros
from ..views import Side, View, as_planes, by_pixel, row_major
from .simd import Vector, load, store, transpose_8x8
from .target import LANES
from .tasks import Kernel, inline

if TYPE_CHECKING:
    from .program import ProgramBuilder

_BLOCK = 4096


class _Copy(NamedTuple):
    """Planes of rows and columns, cut into blocks."""

    source: Side
    target: Side
    rows: int
    columns: int
    row_blocks: int
    column_blocks: int
    blocks: int
    tasks: int


class Steps(NamedTuple):
    x_row: int
    x_column: int
    y_row: int
    y_column: int


@inline
def copy_block(x: Pointer, y: Pointer, rows: int, columns: int, steps: Steps) -> None:
    x_row, x_column, y_row, y_column = steps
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
def _corner(side: Side, plane: int, row: int, column: int) -> Pointer:
    return side.at + (int(side.planes[plane]) + row * side.row_step + column * side.column_step)


@Kernel
def _copy(job: _Copy, task: int, like: Vector) -> None:
    source, target = job.source, job.target
    steps = Steps(source.row_step, source.column_step, target.row_step, target.column_step)
    for block in range(job.blocks * task // job.tasks, job.blocks * (task + 1) // job.tasks):
        rest, j = divmod(block, job.column_blocks)
        plane, i = divmod(rest, job.row_blocks)
        top, left = job.rows * i // job.row_blocks, job.columns * j // job.column_blocks
        rows = job.rows * (i + 1) // job.row_blocks - top
        columns = job.columns * (j + 1) // job.column_blocks - left
        x, y = _corner(source, plane, top, left), _corner(target, plane, top, left)
        copy_block(x, y, rows, columns, steps)


def add_copy(builder: "ProgramBuilder", source: View, target: View) -> None:
    x, y, rows, columns = as_planes(source, target)
    column_blocks = ceil_div(columns, _BLOCK if x.column_step == 1 else max(64, _BLOCK // rows))
    row_blocks = ceil_div(rows, max(_BLOCK * column_blocks // columns, 1))
    blocks = source.count // (rows * columns) * row_blocks * column_blocks
    tasks = min(builder.tasks_for(source.count // 2), blocks)
    builder.add(tasks, _copy(_Copy(x, y, rows, columns, row_blocks, column_blocks, blocks, tasks)))


def channels_last(shape: Shape, multiple: int = LANES) -> View:
    """A new image whose pixels have room for a multiple of `multiple` channels."""
    step = round_up(shape[1], multiple)
    return by_pixel(shape, spaced(step) if multiple > 1 else step)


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


def clear(builder: "ProgramBuilder", x: View) -> None:
    length = sum(x.shape)
    zeros = View(shared_zeros(length), x.shape, tuple(int(stride == 1) for stride in x.strides))
    builder.copy(zeros, x)


def pad(builder: "ProgramBuilder", image: View, before: Shape, after: Shape, planar: bool) -> View:
    """A copy of the image with rows and columns of zeros around it."""
    n, c, h, w = image.shape
    shape = (n, c, before[0] + h + after[0], before[1] + w + after[1])
    padded = row_major(shape) if planar else channels_last(shape, 1)
    inside = builder.copy(image, padded.part((0, 0, *before), image.shape))
    if shape != image.shape:
        planes = n * c if planar else n
        row_step, pixel = padded.strides[2:]
        border = _Border(
            padded.at, planes, padded.count // planes, inside.at.offset, h, w * pixel, row_step
        )
        builder.add(1, _clear_border(border))
    return padded

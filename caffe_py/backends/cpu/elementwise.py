"""Kernels that map rows of values to rows of values."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..buffers import Buffer, Pointer, ceil_div
from ..epilogue import Epilogue
from ..pointwise import MAX, PRODUCT, SUM, Pairing
from ..views import View
from .epilogue import finish
from .program import ProgramBuilder
from .simd import Vector, at_least, at_most, fma, load, power_of_two, sqrt, store, total
from .target import LANES
from .tasks import Kernel, inline

_ROUNDER = 1.5 * 2**23 + 127
"""Adding it rounds to a whole number, and leaves that number plus 127 in the low bits."""
_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375


class Rows(NamedTuple):
    """`count` rows of `size` values. Each row of `y` has room for whole vectors."""

    x: Pointer
    x_step: int
    y: Pointer
    y_step: int
    count: int  # type: ignore[assignment]
    size: int
    per_task: int = 0

    def shared_out(self, builder: ProgramBuilder, cycles_per_vector: int) -> tuple[int, "Rows"]:
        tasks = builder.tasks_for(self.count * ceil_div(self.size, LANES) * cycles_per_vector)
        per_task = ceil_div(self.count, tasks)
        return ceil_div(self.count, per_task), self._replace(per_task=per_task)


@inline
def rows_of(rows: Rows, task: int) -> range:
    return range(task * rows.per_task, min((task + 1) * rows.per_task, rows.count))


@inline
def exp_parts(x: Vector) -> tuple[Vector, Vector, Vector]:
    """eˣ as a·b·(1 + fraction). With two powers of 2 it reaches subnormals, 0 and infinity."""
    x = at_most(at_least(x, -104.0), 89.0)
    shifted = fma(x, 1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    r = fma(whole, -_LN2_LOW, fma(whole, -_LN2_HIGH, x))
    series = fma(
        fma(fma(fma(fma(r, 1 / 5040, 1 / 720), r, 1 / 120), r, 1 / 24), r, 1 / 6), r, 1 / 2
    )
    half = fma(whole, 0.5, _ROUNDER)
    return power_of_two(half), power_of_two(shifted - (half - _ROUNDER)), fma(series * r, r, r)


@inline
def exp(x: Vector) -> Vector:
    a, b, fraction = exp_parts(x)
    return fma(a, fraction, a) * b


class Coefficients(NamedTuple):
    """A vector of equal values for a whole row, or with `step` 1 a value for each place in it.

    Several maps follow each other. Merged or with a fused multiply-add, they would miss the exact
    zero that subtracting a mean gives in Caffe.
    """

    scale: Pointer
    shift: Pointer
    step: int
    maps: int = 1
    map_step: int = 0


class _Affine(NamedTuple):
    rows: Rows
    coefficients: Coefficients
    epilogue: Epilogue


@Kernel
def _affine(job: _Affine, task: int, like: Vector) -> None:
    """Reads nothing outside a row that is at least a vector long."""
    rows, (scale, shift, step, maps, map_step) = job.rows, job.coefficients
    for row in rows_of(rows, task):
        x, y = rows.x + row * rows.x_step, rows.y + row * rows.y_step
        for start in range(0, rows.size, LANES):
            i = max(min(start, rows.size - LANES), 0)
            value = load(x + i) * load(scale + i * step) + load(shift + i * step)
            for index in range(1, maps):
                at = index * map_step + i * step
                value = value * load(scale + at) + load(shift + at)
            store(y + i, finish(job.epilogue, value, row, i))


def affine(
    builder: ProgramBuilder, parts: Sequence[tuple[Rows, Coefficients]], epilogue: Epilogue
) -> None:
    """One step for several parts of equal size."""
    tasks, shared = parts[0][0].shared_out(builder, 4 * len(parts))
    jobs = (_Affine(rows._replace(per_task=shared.per_task), c, epilogue) for rows, c in parts)
    builder.add(tasks, *map(_affine, jobs))


class Pair(NamedTuple):
    rows: Rows
    other: Pointer
    other_step: int
    pairing: Pairing
    epilogue: Epilogue


@Kernel
def combine(job: Pair, task: int, like: Vector) -> None:
    rows, (operation, coefficient, other_coefficient) = job.rows, job.pairing
    for row in rows_of(rows, task):
        x, y = rows.x + row * rows.x_step, rows.y + row * rows.y_step
        for i in range(0, rows.size, LANES):
            a, b = load(x + i), load(job.other + (row * job.other_step + i))
            if operation == SUM:
                value = a * coefficient + b * other_coefficient
            elif operation == PRODUCT:
                value = a * b
            else:
                value = at_least(b, a) if operation == MAX else at_least(a, b)
            store(y + i, finish(job.epilogue, value, row, i))


def add_images(builder: ProgramBuilder, a: View, b: View, y: View) -> None:
    """`y` has its channels last."""
    rows = Rows(*builder.pixels(a), *builder.pixels(y), y.count // y.shape[1], y.shape[1])
    tasks, rows = rows.shared_out(builder, LANES)
    builder.add(tasks, combine(Pair(rows, *builder.pixels(b), Pairing(SUM, 1.0, 1.0), Epilogue())))


@Kernel
def _softmax(rows: Rows, task: int, like: Vector) -> None:
    """Rows are often just a few classes long, so the exponential runs over all of them as one."""
    mine = rows_of(rows, task)
    for row in mine:
        x, y = rows.x + row * rows.x_step, rows.y + row * rows.size
        peak = x[0]
        for i in range(1, rows.size):
            peak = x[i] if x[i] > peak else peak
        for i in range(rows.size):
            y[i] = x[i] - peak
    for i in range(mine.start * rows.size, mine.stop * rows.size, LANES):
        store(rows.y + i, exp(load(rows.y + i)))
    for row in mine:
        y = rows.y + row * rows.size
        sum_ = y[0]
        for i in range(1, rows.size):
            sum_ += y[i]
        for i in range(rows.size):
            y[i] /= sum_


def softmax(builder: ProgramBuilder, x: Pointer, x_step: int, count: int, size: int) -> Pointer:
    """Returns the rows without gaps between them."""
    # A multiple of LANES rows ends on a whole vector, so that tasks do not overlap.
    per_task = LANES * ceil_div(count, LANES * builder.tasks_for(6 * count * size))
    y = Pointer(Buffer(count * size))
    rows = Rows(x, x_step, y, size, count, size, per_task)
    builder.add(ceil_div(count, per_task), _softmax(rows))
    return y


class Normalization(NamedTuple):
    rows: Rows
    scale: Pointer
    eps: float


@Kernel
def normalize(job: Normalization, task: int, like: Vector) -> None:
    rows = job.rows
    whole = rows.size // LANES * LANES
    for row in rows_of(rows, task):
        x, y = rows.x + row * rows.x_step, rows.y + row * rows.y_step
        squares, rest = like, job.eps
        for i in range(0, whole, LANES):
            squares = fma(load(x + i), load(x + i), squares)
        for i in range(whole, rows.size):
            rest += x[i] * x[i]
        inverse = 1 / sqrt(like + (total(squares) + rest))
        for i in range(0, rows.size, LANES):
            store(y + i, load(x + i) * inverse * load(job.scale + i))


class Response(NamedTuple):
    rows: Rows
    squares: Pointer
    size: int
    alpha: float
    k: float


@Kernel
def local_response(job: Response, task: int, like: Vector) -> None:
    """LRN across channels, with beta ¾."""
    rows, squares, reach = job.rows, job.squares, job.size // 2
    for row in rows_of(rows, task):
        x, y = rows.x + row * rows.x_step, rows.y + row * rows.y_step
        for i in range(0, rows.size, LANES):
            store(squares + (reach + i), load(x + i) * load(x + i))
        for i in range(reach):
            squares[i] = squares[reach + rows.size + i] = 0
        for i in range(0, rows.size, LANES):
            sums = like
            for j in range(job.size):
                sums += load(squares + (i + j))
            root = sqrt(fma(sums, job.alpha, job.k))
            store(y + i, load(x + i) / (root * sqrt(root)))

"""The contraction's inner loops for inputs that are largely zeros, as a ReLU leaves them.

They add the other terms in the dense loop's order. So both give the same sums, and each task may
choose by its own input. A row has eight registers of sums, in four quarters. Each term loads its
weights anew, so those are taken in blocks that stay in the first-level cache.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from ..buffers import Offsets, Pointer
from ..epilogue import Epilogue
from .epilogue import finish
from .simd import I64, Vector, call, fma, load, prefetch, primitive, store, total, zeros
from .target import IS_ZEN_5, LANES
from .tasks import inline

QUARTER = 2 * LANES
COLUMNS = 4 * QUARTER
BLOCK = 64 if IS_ZEN_5 or LANES < 16 else 32
MOST_NONZERO = 0.62 if IS_ZEN_5 else 0.4
"""Zen 5 gains up to 0.7. Other CPUs have not been timed, and get a margin."""

SAMPLES = 4
"""The rows by which a task judges its input."""

_Columns = tuple[int, int, int, int]
_Quarters = tuple[Pointer, Pointer, Pointer, Pointer]
_Sums = tuple[Vector, Vector, Vector, Vector]


class Matrix(NamedTuple):
    """Four quarters of each row."""

    at: _Quarters
    step: int


@primitive(lambda _: types.int64)
def _nonzero_lanes(builder: Any, vector: Any) -> Any:
    lanes = builder.fcmp_unordered("!=", vector, ir.Constant(vector.type, None))
    bits = builder.bitcast(lanes, ir.IntType(vector.type.count))
    return builder.zext(bits, I64)


@primitive(lambda _: types.int64)
def _lowest_bit(builder: Any, bits: Any) -> Any:
    return call(builder, "llvm.cttz.i64", I64, bits, ir.IntType(1)(1))


@primitive(lambda _: types.int64)
def _count_bits(builder: Any, bits: Any) -> Any:
    return call(builder, "llvm.ctpop.i64", I64, bits)


@inline
def _lowest(count: int) -> int:
    return (2 << (count - 1)) - 1


@inline
def _nonzero_bits(x: Pointer) -> int:
    bits: int = _nonzero_lanes(load(x, zeros(BLOCK)))
    return bits


@inline
def count_nonzero(x: Pointer, count: int) -> int:
    """Whole blocks are read."""
    found = 0
    for i in range(0, count, BLOCK):
        found += _count_bits(_nonzero_bits(x + i) & _lowest(min(BLOCK, count - i)))
    return found


def panels_per_unit(panels: int, width: int) -> int:
    """How many panels make a row's sums. 1 if these are too few to gain."""
    return COLUMNS // width if width >= QUARTER and panels * width >= 3 * QUARTER else 1


@inline
def quarters_from(first: int, end: int) -> _Columns:
    """The last is repeated to make four."""
    last = end - QUARTER
    return (
        first,
        min(first + QUARTER, last),
        min(first + 2 * QUARTER, last),
        min(first + 3 * QUARTER, last),
    )


@inline
def in_rows(at: Pointer, columns: _Columns, step: int) -> Matrix:
    return Matrix((at + columns[0], at + columns[1], at + columns[2], at + columns[3]), step)


@inline
def in_panels(at: Pointer, columns: _Columns, rows: int, width: int) -> Matrix:
    (a, b, c, d), gap = columns, (rows - 1) * width
    a, b = a + a // width * gap, b + b // width * gap
    return in_rows(at, (a, b, c + c // width * gap, d + d // width * gap), width)


@inline
def _row(matrix: Matrix, row: int) -> _Quarters:
    (a, b, c, d), offset = matrix.at, row * matrix.step
    return a + offset, b + offset, c + offset, d + offset


@inline
def _load(matrix: Matrix, row: int) -> _Sums:
    (a, b, c, d), like = _row(matrix, row), zeros(QUARTER)
    return load(a, like), load(b, like), load(c, like), load(d, like)


@inline
def add_block(
    x: Pointer,
    rows: Offsets,
    first: int,
    last: int,
    count: int,
    weights: Matrix,
    next_weights: Matrix,
    start: Matrix,
    y: Matrix,
    columns: _Columns,
    epilogue: Epilogue,
    is_final: bool,
) -> None:
    """y[row] = start[row] + Σₖ x[rows[row] + k] · weights[k], for k below `count`."""
    every, always, pace = _lowest(count), -1, BLOCK // (last + 1 - first) + 1
    bits, next_bits = 0, _nonzero_bits(x + rows[min(first + 1, last)])
    for row in range(first, last + 1):
        later_bits = _nonzero_bits(x + rows[min(row + 2, last)])
        for k in range((row - first) * pace, min((row - first + 1) * pace, BLOCK)):
            a, b, c, d = _row(next_weights, k)
            for line in range(0, QUARTER, 16):
                prefetch(a + line)
                prefetch(b + line)
                prefetch(c + line)
                prefetch(d + line)
        (y0, y1, y2, y3), values, bits = _load(start, row), x + rows[row], (bits | always) & every
        while bits:
            k = _lowest_bit(bits)
            value, (w0, w1, w2, w3) = values[k], _load(weights, k)
            y0, y1 = fma(value, w0, y0), fma(value, w1, y1)
            y2, y3 = fma(value, w2, y2), fma(value, w3, y3)
            bits &= bits - 1
        # 0·NaN has to give NaN. The first row skips nothing, and so shows whether others may.
        if row == first and total((y0 + y1 + y2 + y3) * 0) == 0:
            always = 0
        if is_final:
            y0, y1 = finish(epilogue, y0, row, columns[0]), finish(epilogue, y1, row, columns[1])
            y2, y3 = finish(epilogue, y2, row, columns[2]), finish(epilogue, y3, row, columns[3])
        a, b, c, d = _row(y, row)
        store(a, y0)
        store(b, y1)
        store(c, y2)
        store(d, y3)
        bits, next_bits = next_bits, later_bits

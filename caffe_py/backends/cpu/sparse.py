"""The contraction's inner loop for inputs that are largely zeros, as a ReLU leaves them.

It adds the other terms in the dense loop's order. So with finite weights both give the same sums,
and each task may choose by its own input. A row has eight registers of sums. Each term loads its
weights anew, so they are taken in blocks that stay in the first-level cache.
"""

from typing import Any

from llvmlite import ir
from numba import types

from ..buffers import Pointer
from .simd import I64, Vector, call, fma, load, prefetch, primitive, store, zeros
from .target import IS_ZEN_5, LANES
from .tasks import inline

QUARTER = 2 * LANES
COLUMNS = 4 * QUARTER
BLOCK = 64 if IS_ZEN_5 or LANES < 16 else 32
MOST_NONZERO = 0.62 if IS_ZEN_5 else 0.4
"""Zen 5 gains up to 0.7. Other CPUs have not been timed, and get a margin."""

Quarters = tuple[Pointer, Pointer, Pointer, Pointer]
Sums = tuple[Vector, Vector, Vector, Vector]


@primitive(lambda _: types.int64)
def _nonzero_lanes(builder: Any, vector: Any) -> Any:
    lanes = builder.fcmp_unordered("!=", vector, ir.Constant(vector.type, None))
    bits = builder.bitcast(lanes, ir.IntType(vector.type.count))
    return builder.zext(bits, I64)


@primitive(lambda _: types.int64)
def _lowest_bit(builder: Any, bits: Any) -> Any:
    return call(builder, "llvm.cttz.i64", I64, bits, ir.IntType(1)(1))


@primitive(lambda _: types.int64)
def count_bits(builder: Any, bits: Any) -> Any:
    return call(builder, "llvm.ctpop.i64", I64, bits)


@inline
def nonzero_bits(x: Pointer, count: int) -> int:
    """A bit for each of up to BLOCK values. All of a block's are read."""
    bits: int = _nonzero_lanes(load(x, zeros(BLOCK)))
    return bits & ((2 << (count - 1)) - 1)


@inline
def shifted(at: Quarters, offset: int) -> Quarters:
    return at[0] + offset, at[1] + offset, at[2] + offset, at[3] + offset


@inline
def load_sums(at: Quarters) -> Sums:
    like = zeros(QUARTER)
    return load(at[0], like), load(at[1], like), load(at[2], like), load(at[3], like)


@inline
def store_sums(at: Quarters, sums: Sums) -> None:
    store(at[0], sums[0])
    store(at[1], sums[1])
    store(at[2], sums[2])
    store(at[3], sums[3])


@inline
def fetch(at: Quarters) -> None:
    for line in range(0, QUARTER, 16):
        prefetch(at[0] + line)
        prefetch(at[1] + line)
        prefetch(at[2] + line)
        prefetch(at[3] + line)


@inline
def add_terms(sums: Sums, bits: int, x: Pointer, weights: Quarters, step: int) -> Sums:
    """Add x[k] · weights[k · step] for each k that has a bit."""
    y0, y1, y2, y3 = sums
    while bits:
        k = _lowest_bit(bits)
        value, (w0, w1, w2, w3) = x[k], load_sums(shifted(weights, k * step))
        y0, y1 = fma(value, w0, y0), fma(value, w1, y1)
        y2, y3 = fma(value, w2, y2), fma(value, w3, y3)
        bits &= bits - 1
    return y0, y1, y2, y3

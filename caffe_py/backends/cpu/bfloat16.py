"""bfloat16 for the contraction. Two neighbouring channels share the place of one float32.

So an image of pairs is an image with half the channels, and only the multiplication differs.
"""

from typing import Any, NamedTuple

from llvmlite import ir

from ...runtime.pixels import spaced
from ..buffers import Buffer, Pointer, ceil_div, round_up
from ..views import View, by_pixel
from .program import ProgramBuilder
from .simd import F32, I32, Vector, arithmetic, call, load, store
from .target import HAS_BFLOAT16, LANES
from .tasks import Call, Kernel

_UPPER_HALF = -1 << 16


def _as_bits(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(I32, vector.type.count))


def _picked(builder: Any, a: Any, b: Any, lanes: range) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes)))


def _rounded(builder: Any, vector: Any) -> Any:
    """To the nearest, and from a tie to the even one, in the upper half. NaN stays NaN."""
    bits = _as_bits(builder, vector)
    number = bits.type
    is_odd = builder.and_(builder.lshr(bits, number(16)), number(1))
    nearest = builder.add(builder.add(bits, number(0x7FFF)), is_odd)
    is_nan = builder.fcmp_unordered("uno", vector, vector)
    return builder.and_(builder.select(is_nan, number(-1), nearest), number(_UPPER_HALF))


def _paired(builder: Any, first: Any, second: Any) -> Any:
    low, high = _rounded(builder, first), _rounded(builder, second)
    return builder.bitcast(builder.or_(builder.lshr(low, low.type(16)), high), first.type)


paired = arithmetic(_paired)
"""paired(first, second) has a pair in each lane."""


@arithmetic
def _neighbours_paired(builder: Any, a: Any, b: Any) -> Any:
    if HAS_BFLOAT16:
        halves = ir.VectorType(ir.IntType(16), 2 * LANES)
        both = call(builder, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", halves, b, a)
        return builder.bitcast(both, a.type)
    evens, odds = (_picked(builder, a, b, range(i, 2 * a.type.count, 2)) for i in range(2))
    return _paired(builder, evens, odds)


@arithmetic
def dot(builder: Any, a: Any, b: Any, total: Any) -> Any:
    """The total, plus both products of each lane's pairs."""
    a, b, lanes = _as_bits(builder, a), _as_bits(builder, b), total.type.count
    if not HAS_BFLOAT16:
        for half, amount in ((builder.and_, _UPPER_HALF), (builder.shl, 16)):
            x, y = (builder.bitcast(half(each, each.type(amount)), total.type) for each in (a, b))
            total = builder.fadd(total, builder.fmul(x, y))
        return total
    parts = []
    for first in range(0, lanes, LANES):
        operands = (_picked(builder, v, v, range(first, first + LANES)) for v in (total, b, a))
        register = ir.VectorType(F32, LANES)
        parts.append(call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", register, *operands))
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [_picked(builder, a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


class _Job(NamedTuple):
    x: Pointer
    x_step: int
    y: Pointer
    y_step: int
    pairs: int
    pixels: int
    pixels_per_task: int


@Kernel
def _pair(job: _Job, task: int, like: Vector) -> None:
    first = task * job.pixels_per_task
    for pixel in range(first, min(first + job.pixels_per_task, job.pixels)):
        x, y = job.x + pixel * job.x_step, job.y + pixel * job.y_step
        for i in range(0, job.pairs, LANES):
            store(y + i, _neighbours_paired(load(x + 2 * i), load(x + (2 * i + LANES))))


def _call(x: View, y: View, pixels_per_task: int) -> Call:
    steps, pixels = (x.pixel_step or 0, y.strides[3]), y.count // y.shape[1]
    return _pair(_Job(x.at, steps[0], y.at, steps[1], y.shape[1], pixels, pixels_per_task))


def in_pairs(builder: ProgramBuilder, x: View) -> View:
    """An image of an even number of channels, rounded. One that is made on demand stays so."""
    (n, c, h, w), pixels = x.shape, x.count // x.shape[1]
    y = by_pixel((n, c // 2, h, w), spaced(round_up(c // 2, LANES)))
    if x.producers:
        band = x.at.buffer.size // x.strides[3]
        size = band * y.strides[3]
        y = y._replace(at=Pointer(Buffer(size, is_private=True), drift=-size))
        return y._replace(producers=(*x.producers, _call(x, y, band)))
    x, per_task = builder.with_even_pixels(x), ceil_div(pixels, builder.tasks_for(x.count / 4))
    builder.add(ceil_div(pixels, per_task), _call(x, y, per_task))
    return y

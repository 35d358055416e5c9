"""Explicit vectors and raw pointers for Numba. LLVM maps a vector onto one or more registers.

In arithmetic, a number stands for a vector full of it.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from ...runtime.compilation import BARE_PART, alloca_once, get_or_insert_function, unpack_tuple
from .target import LANES

Vector = Any
"""Exists in compiled code only."""
Primitive = Callable[..., Any]

FLOATS = types.CPointer(types.float32)
F32, I32, I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(F32, kind.lanes))


register_model(_VectorType)(_VectorModel)


def primitive(typer: Callable[..., Any]) -> Callable[[Primitive], Primitive]:
    """Make a function of compiled code from one that emits its LLVM instructions.

    `typer` takes the arguments' types and gives the result's.
    """

    def decorate(emit: Primitive) -> Primitive:
        def define(context: Any, *kinds: Any) -> Any:
            return typer(*kinds)(types.StarArgTuple.from_types(kinds)), lower

        def lower(context: Any, builder: Any, signature: Any, packed: Sequence[Any]) -> Any:
            values = unpack_tuple(builder, packed[0])
            result = emit(builder, *values)
            return context.get_dummy_value() if result is None else result

        define.__name__ = emit.__name__
        compiled: Primitive = intrinsic(prefer_literal=True)(define)
        return compiled

    return decorate


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Emit a call to one of LLVM's intrinsic functions."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(get_or_insert_function(builder.module, signature, name), args)


def _spread(builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    if isinstance(value.type, ir.IntType):
        value = builder.sitofp(value, F32)
    elif value.type != F32:
        value = builder.fptrunc(value, F32)
    first = builder.insert_element(ir.Constant(kind, None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(I32, kind.count), None))


def arithmetic(emit: Primitive) -> Primitive:
    """As `primitive`, for a function of vectors of one width."""

    def emit_on_vectors(builder: Any, *values: Any) -> Any:
        kind = next(value.type for value in values if isinstance(value.type, ir.VectorType))
        return emit(builder, *(_spread(builder, value, kind) for value in values))

    return primitive(lambda *kinds: next(k for k in kinds if isinstance(k, _VectorType)))(
        emit_on_vectors
    )


def _zeros(context: Any, lanes: Any) -> Any:
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    kind = ir.VectorType(F32, lanes.literal_value)
    return _VectorType(kind.count)(lanes), lambda *_: ir.Constant(kind, None)


zeros: Primitive = intrinsic(prefer_literal=True)(_zeros)
"""zeros(lanes), for a constant number of lanes."""


@primitive(lambda _: types.intp)
def lanes_of(builder: Any, vector: Any) -> Any:
    return I64(vector.type.count)


@primitive(lambda at, like=None: like or _VectorType(LANES))
def load(builder: Any, at: Any, like: Any = None) -> Any:
    """load(pointer) fills a register; load(pointer, vector) gives as many lanes as `vector`."""
    kind = ir.VectorType(F32, LANES) if like is None else like.type
    return builder.load(builder.bitcast(at, kind.as_pointer()), align=4)


@primitive(lambda *_: types.void)
def store(builder: Any, at: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(at, vector.type.as_pointer()), align=4)


@primitive(lambda _: types.void)
def prefetch(builder: Any, at: Any) -> None:
    """Start to bring a line into the second-level cache. Any address will do."""
    read, second_level, data = I32(0), I32(2), I32(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), at, read, second_level, data)


@primitive(lambda: types.void)
def do_not_unroll(builder: Any) -> None:
    """For a loop that needs all registers. It is an empty instruction that may not be copied."""
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], True).attributes.add("convergent")


@primitive(lambda: FLOATS)
def local_vectors(builder: Any) -> Any:
    """Room on the stack for 36 registers."""
    room = alloca_once(builder, ir.VectorType(F32, LANES), 36)
    return builder.bitcast(room, F32.as_pointer())


@arithmetic
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c"""
    return call(builder, f"llvm.fmuladd.v{a.type.count}f32", a.type, a, b, c)


@arithmetic
def at_least(builder: Any, value: Any, low: Any) -> Any:
    """The maximum. NaN stays if it is `value`, and is ignored if it is `low`."""
    return builder.select(builder.fcmp_ordered(">", low, value), low, value)


@arithmetic
def at_most(builder: Any, value: Any, high: Any) -> Any:
    """The minimum, with NaN as in `at_least`."""
    return builder.select(builder.fcmp_ordered("<", high, value), high, value)


@arithmetic
def where_negative(builder: Any, value: Any, replacement: Any) -> Any:
    """`replacement` where the sign bit of `value` is set, and `value` elsewhere."""
    integers = ir.VectorType(I32, value.type.count)
    signs = builder.icmp_signed("<", builder.bitcast(value, integers), ir.Constant(integers, None))
    return builder.select(signs, replacement, value)


@arithmetic
def where_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


@arithmetic
def where_at_least(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">=", a, b), then, otherwise)


@arithmetic
def where_same(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """By their bits."""
    a, b = (builder.bitcast(each, ir.VectorType(I32, each.type.count)) for each in (a, b))
    return builder.select(builder.icmp_signed("==", a, b), then, otherwise)


@arithmetic
def magnitude(builder: Any, value: Any) -> Any:
    return call(builder, f"llvm.fabs.v{value.type.count}f32", value.type, value)


@arithmetic
def sqrt(builder: Any, value: Any) -> Any:
    return call(builder, f"llvm.sqrt.v{value.type.count}f32", value.type, value)


@arithmetic
def power_of_two(builder: Any, shifted: Any) -> Any:
    """2ⁿ, given n + 127 in the low bits of `shifted`."""
    integers = ir.VectorType(I32, shifted.type.count)
    exponent = builder.shl(builder.bitcast(shifted, integers), ir.Constant(integers, 23))
    return builder.bitcast(exponent, shifted.type)


def _nearest_exponent(builder: Any, value: Any) -> tuple[Any, Any]:
    integers = ir.VectorType(I32, value.type.count)
    bits, root_of_a_half = builder.bitcast(value, integers), integers(0x3F3504F3)
    return bits, builder.ashr(builder.sub(bits, root_of_a_half), integers(23))


@arithmetic
def binary_exponent(builder: Any, value: Any) -> Any:
    """The n for which a positive, normal value is f·2ⁿ, with f from √½ to √2."""
    return builder.sitofp(_nearest_exponent(builder, value)[1], value.type)


@arithmetic
def binary_fraction(builder: Any, value: Any) -> Any:
    """That f."""
    bits, exponent = _nearest_exponent(builder, value)
    return builder.bitcast(builder.sub(bits, builder.shl(exponent, bits.type(23))), value.type)


@primitive(lambda _: types.float32)
def total(builder: Any, vector: Any) -> Any:
    name = f"llvm.vector.reduce.fadd.v{vector.type.count}f32"
    reduced = call(builder, name, F32, F32(0), vector)
    reduced.fastmath.add("reassoc")
    return reduced


@primitive(lambda _: types.int32)
def bits_of(builder: Any, number: Any) -> Any:
    """Of one float32."""
    return builder.bitcast(number, I32)


@primitive(lambda _: types.float32)
def as_float(builder: Any, whole: Any) -> Any:
    """The float32 that has an int32's bits, so that a vector can carry it."""
    return builder.bitcast(builder.trunc(whole, I32), F32)


@primitive(lambda *_: types.void)
def transpose_8x8(
    builder: Any, source: Any, source_step: Any, target: Any, target_step: Any
) -> None:
    def row(at: Any, step: Any, index: int) -> Any:
        start = builder.gep(at, [builder.mul(step, I64(index))])
        return builder.bitcast(start, ir.VectorType(F32, 8).as_pointer())

    rows = [builder.load(row(source, source_step, i), align=4) for i in range(8)]
    for masks, pairs in _TRANSPOSE_STAGES:
        rows = [
            builder.shuffle_vector(rows[a], rows[b], ir.Constant(ir.VectorType(I32, 8), mask))
            for a, b in pairs
            for mask in masks
        ]
    for i, vector in zip((0, 4, 1, 5, 2, 6, 3, 7), rows, strict=True):
        builder.store(vector, row(target, target_step, i), align=4)


_TRANSPOSE_STAGES = (  # interleave single values, then pairs, then halves
    (([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]), ((0, 1), (2, 3), (4, 5), (6, 7))),
    (([0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]), ((0, 2), (1, 3), (4, 6), (5, 7))),
    (([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]), ((0, 4), (1, 5), (2, 6), (3, 7))),
)


def _define_operator(symbols: Sequence[Any], applies: Callable[..., bool], body: Primitive) -> None:
    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba compares it with the lambda's
        return (lambda a, b: body(a, b)) if applies(a, b) else None

    for symbol in symbols:
        overload(symbol, jit_options=BARE_PART)(choose)


def _has_vector(*kinds: Any) -> bool:
    return any(isinstance(kind, _VectorType) for kind in kinds)


for _symbols, _emit in (
    ((operator.add, operator.iadd), lambda builder, a, b: builder.fadd(a, b)),
    ((operator.sub, operator.isub), lambda builder, a, b: builder.fsub(a, b)),
    ((operator.mul, operator.imul), lambda builder, a, b: builder.fmul(a, b)),
    ((operator.truediv,), lambda builder, a, b: builder.fdiv(a, b)),
):
    _define_operator(_symbols, _has_vector, arithmetic(_emit))

_define_operator(
    (operator.add, operator.iadd),
    lambda at, offset: isinstance(at, types.CPointer) and isinstance(offset, types.Integer),
    primitive(lambda at, _: at)(lambda builder, at, offset: builder.gep(at, [offset])),
)

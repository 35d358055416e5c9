"""Task kernels: compiled functions of a job, which describes some work, and of a task number.

A job is a NamedTuple. Planning fills it with numbers and with pointers into buffers that have no
address yet. The kernel gets the same tuple, with real pointers, read back from a table of words.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar, get_type_hints

import numpy as np
from numba import types
from numba.extending import intrinsic, register_jitable

from ...runtime.compilation import BARE_PART, compile_alongside, compile_procedure
from ..buffers import Buffer, Keys, Offsets, Pointer
from .simd import F32, FLOATS, I64, zeros
from .target import LANES

_F = TypeVar("_F", bound=Callable[..., Any])
_Job = TypeVar("_Job", bound=tuple[Any, ...])


def inline(function: _F) -> _F:
    """A part of task kernels."""
    compiled: _F = register_jitable(**BARE_PART)(function)
    return compiled


class Call(NamedTuple):
    address: int
    job: tuple[Any, ...]


class Kernel(Generic[_Job]):
    """Decorates `body(job, task, like)`, where `like` is a vector of the width to compile for."""

    def __init__(
        self, body: Callable[[_Job, int, Any], None], name: str = "", annotated: Any = None
    ) -> None:
        annotated = annotated or body
        self.body, self._name = inline(body), f"{annotated.__module__}.{name or body.__name__}"
        self._job_type = next(iter(get_type_hints(annotated).values()))
        self._compiled: dict[int, Any] = {}

    def __call__(self, job: _Job, lanes: int = LANES) -> Call:
        return Call(self.address(lanes), job)

    def address(self, lanes: int) -> int:
        if lanes not in self._compiled:
            compile_alongside(f"{__package__}.warm_up")
            self._compiled.setdefault(lanes, _compile(self._name, self.body, self._job_type, lanes))
        address: int = self._compiled[lanes].address
        return address


def variants(body: Callable[[_Job, int, int, Any], None], *values: int) -> dict[int, Kernel[_Job]]:
    """`body(job, task, value, like)` as a kernel for each value, which is compiled into it."""

    def kernel(value: int) -> Kernel[_Job]:
        name = f"{body.__name__}_{value}"
        return Kernel(lambda job, task, like: body(job, task, value, like), name, body)

    return {value: kernel(value) for value in values}


def _compile(name: str, body: Callable[..., None], job_type: type, lanes: int) -> Any:
    def entry(words: Any, task: int) -> None:
        body(_unpack(job_type, words, task), task, zeros(lanes))

    entry.__qualname__ = f"{name}_{lanes}"
    return compile_procedure(entry, types.CPointer(types.int64), types.intp)


def pack(job: tuple[Any, ...], words: list[int], pointers: list[tuple[int, Buffer]]) -> None:
    """Append the job to `words`, and to `pointers` the word and the buffer of each pointer."""
    for field in job:
        if type(field) is int:
            words.append(field)
        elif isinstance(field, Pointer):
            pointers.append((len(words), field.buffer))
            words += (field.buffer.address + 4 * field.offset, 4 * field.drift)
        elif isinstance(field, float | np.float32):
            words += struct.unpack("q", struct.pack("d", field))
        elif isinstance(field, tuple):
            pack(field, words, pointers)
        else:
            words.append(int(field))


def _numba_type(annotation: Any) -> Any:
    simple = {int: types.intp, bool: types.intp, float: types.float32, Pointer: FLOATS}
    simple |= {Offsets: types.CPointer(types.int32), Keys: types.CPointer(types.int64)}
    simple[np.float32] = types.float32
    if annotation in simple:
        return simple[annotation]
    fields = [_numba_type(field) for field in get_type_hints(annotation).values()]
    return types.BaseTuple.from_types(fields, annotation)


def _define_unpack(typing_context: Any, job_class: Any, words: Any, task: Any) -> Any:
    job_type = _numba_type(job_class.instance_class)

    def emit(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        positions = iter(range(1 << 16))

        def word() -> Any:
            return builder.load(builder.gep(args[1], [I64(next(positions))]))

        def read(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [read(field) for field in kind])
            if isinstance(kind, types.CPointer):
                address = builder.add(word(), builder.mul(word(), args[2]))
                return builder.inttoptr(address, context.get_value_type(kind))
            if kind == types.float32:
                double = builder.bitcast(word(), context.get_value_type(types.float64))
                return builder.fptrunc(double, F32)
            return word()

        return read(job_type)

    return job_type(job_class, words, task), emit


_unpack = intrinsic(_define_unpack)

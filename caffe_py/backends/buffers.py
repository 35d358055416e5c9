"""The memory of a program before it has an address, and the plan of its arena."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, SupportsIndex

from ..runtime.device import Array, address_of
from ..runtime.pixels import ALIGNMENT, aligned_zeros


@dataclass(eq=False, slots=True, weakref_slot=True)
class Buffer:
    """Memory that a program uses. Without `contents`, it lives only while steps refer to it.

    A private buffer has a copy for each thread. An external one is given anew for each run.
    One that holds weights belongs to its layer, not to a program.
    """

    size: int = 0
    contents: Array | None = None
    is_private: bool = False
    is_external: bool = False
    holds_weights: bool = False
    address: int = 0
    has_room: bool = False
    """For an external image: whether each pixel has room for whole register tiles."""

    def __post_init__(self) -> None:
        if self.contents is not None:
            self.address = address_of(self.contents)


@dataclass(eq=False, slots=True)
class Pointer:
    """A float32 in a buffer. It moves on by `drift` for each task."""

    buffer: Buffer
    offset: int = 0
    drift: int = 0

    def __add__(self, offset: int) -> Self:
        return type(self)(self.buffer, self.offset + offset, self.drift)

    if TYPE_CHECKING:  # in compiled code

        def __getitem__(self, index: SupportsIndex) -> Any: ...
        def __setitem__(self, index: SupportsIndex, value: Any) -> None: ...


class Offsets(Pointer):
    """A table of int32."""

    __slots__ = ()


class Keys(Pointer):
    """A table of int64, each in the room of two values."""

    __slots__ = ()


def constant(array: Array) -> Pointer:
    return Pointer(Buffer(contents=array))


_tables: weakref.WeakValueDictionary[Hashable, Buffer] = weakref.WeakValueDictionary()


def shared_table(key: Hashable, make: Callable[[], Array]) -> Buffer:
    """One for all programs that need it, for as long as any does."""
    buffer = _tables.get(key)
    if buffer is None:
        _tables[key] = buffer = Buffer(contents=make())
    return buffer


def shared_zeros(size: int) -> Pointer:
    """At least `size` zeros, for reading."""
    room = 1 << size.bit_length()
    return Pointer(shared_table(room, lambda: aligned_zeros(room)))


def aligned_copy(values: Array) -> Array:
    copy = aligned_zeros(values.size)
    copy[:] = values.ravel()
    return copy


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def padded_size(buffer: Buffer) -> int:
    return round_up(buffer.size, ALIGNMENT)


def lifetimes_of(buffers: Sequence[Buffer], step_ends: Sequence[int]) -> dict[Buffer, list[int]]:
    """The first and last step of each temporary buffer, given every use in order."""
    lifetimes: dict[Buffer, list[int]] = {}
    for step, (start, end) in enumerate(zip([0, *step_ends], step_ends, strict=False)):
        for buffer in buffers[start:end]:
            if buffer.size:
                lifetimes.setdefault(buffer, [step, step])[1] = step
    return lifetimes


def place_in_arena(
    lifetimes: dict[Buffer, list[int]], team: int = 1
) -> tuple[dict[Buffer, int], int]:
    """Give each buffer the lowest gap that is free during its life. Also returns the total size."""
    places: dict[Buffer, int] = {}
    alive: list[tuple[int, int, int]] = []
    total = 0
    for buffer, (first, last) in lifetimes.items():
        size = padded_size(buffer) * (team if buffer.is_private else 1)
        alive = sorted([block for block in alive if block[2] >= first])
        place = 0
        for start, end, _ in alive:
            if start - place >= size:
                break
            place = end
        places[buffer] = place
        alive.append((place, place + size, last))
        total = max(total, place + size)
    return places, total

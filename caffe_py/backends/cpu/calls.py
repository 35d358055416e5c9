"""Runs lowerings on arrays of any layout. Their program is kept for arrays like them."""

from collections.abc import Callable, Hashable
from typing import NamedTuple, Self, cast

import numpy as np

from ...runtime.device import Array
from ...runtime.pixels import has_channels_last
from ...runtime.threads import get_num_threads
from ..buffers import Pointer
from ..views import View
from ..workspace import current_workspace
from .program import Program, ProgramBuilder

_Lowering = Callable[..., object]


def are_tuned(*images: Array) -> bool:
    return all(
        a.ndim == 4
        and a.dtype == np.float32
        and a.size
        and (a.flags.c_contiguous or has_channels_last(a))
        for a in images
    )


class _Call(NamedTuple):
    lowering: _Lowering
    arguments: tuple[Array | Hashable, ...]


class Queue:
    """Calls that will run as one program. Until `flush`, their arrays are not to be touched.

    Python is several times slower right after a kernel has emptied the caches, so it pays to do
    all of it first. As a context, it is flushed at the end.
    """

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._sequels: list[Callable[[], object]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.flush()

    def add(self, lowering: _Lowering, *arguments: Array | Hashable) -> None:
        """`lowering(builder, *arguments)` gets a view for each array. All have 32-bit items."""
        self._calls.append(_Call(lowering, arguments))

    def afterwards(self, sequel: Callable[[], object]) -> None:
        """Python that needs the calls' results, and that no call waits for."""
        self._sequels.append(sequel)

    def flush(self) -> None:
        calls, sequels, self._calls, self._sequels = self._calls, self._sequels, [], []
        if calls:
            _run(calls)
        for sequel in sequels:
            sequel()


def run(lowering: _Lowering, *arguments: Array | Hashable) -> None:
    """One call, at once."""
    _run([_Call(lowering, arguments)])


def _run(calls: list[_Call]) -> None:
    words = [word for lowering, arguments in calls for word in (lowering, *arguments)]
    forms = [(a.shape, a.strides) if isinstance(a, np.ndarray) else a for a in words]

    def build() -> Program:
        builder = ProgramBuilder()
        for lowering, arguments in calls:
            views = [_view(builder, a) if isinstance(a, np.ndarray) else a for a in arguments]
            lowering(builder, *views)
        return builder.build()

    program = cast(Program, current_workspace().programs.get((get_num_threads(), *forms), build))
    program.run(*[word for word in words if isinstance(word, np.ndarray)])


def _view(builder: ProgramBuilder, array: Array) -> View:
    buffer = builder.external()
    buffer.has_room = has_channels_last(array)
    return View(Pointer(buffer), array.shape, tuple(step // 4 for step in array.strides))


def home_for(builder: ProgramBuilder, y: View) -> View:
    """Where a kernel that writes whole vectors of channels can put `y`. Then `deliver` it."""
    return y if y.has_channels_last else builder.image(y.shape)


def deliver(builder: ProgramBuilder, result: View, y: View) -> None:
    if result.at.buffer is not y.at.buffer:
        builder.copy(result, y)

"""A program: kernel launches in one arena, captured as a CUDA graph and replayed."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...errors import LimitError
from ...runtime import device
from ...runtime.device import Array, Device, Shape, address_of
from ..buffers import Buffer, lifetimes_of, place_in_arena, round_up
from ..builder import Builder
from ..views import View, by_pixel
from ..workspace import current_workspace
from . import copies
from .jobs import Constants, Launch, Module, buffers_of, packed
from .launch import compiled

QUAD = 4
"""Kernels load and store this many channels at once, which have to be aligned."""
_MOST_VALUES = (1 << 31) - 1
_BYTES_PER_LAUNCH = 4000
"""About what Python and a CUDA graph need."""


def is_in_quads(image: View) -> bool:
    """Whether each pixel's channels follow each other from an aligned address."""
    steps = (image.strides[axis] for axis in (0, 2, 3) if image.shape[axis] > 1)
    return image.has_channels_last and not any(n % QUAD for n in (image.at.offset, *steps))


def uploaded(values: Array) -> Buffer:
    """A table on the current device, filled up to whole quads."""
    flat = values.ravel()
    whole = np.pad(flat, (0, -flat.size % QUAD)) if flat.size % QUAD else flat
    return Buffer(contents=device.current().xp.asarray(whole))


class ProgramBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.gpu = device.current()
        self.steps: list[tuple[str, Launch]] = []

    def image(self, shape: Shape) -> View:
        return by_pixel(shape, round_up(shape[1], QUAD))

    def copy(self, source: View, target: View) -> View:
        self.add(copies.copy(source, target))
        return target

    def with_channels_last(self, image: View) -> View:
        return image if is_in_quads(image) else self.copy(image, self.image(image.shape))

    def with_even_pixels(self, image: View) -> View:
        is_ready = image.pixel_step and is_in_quads(image)
        return image if is_ready else self.copy(image, self.image(image.shape))

    def add(self, launch: Launch) -> None:
        if (size := max(buffer.size for buffer in buffers_of(launch.job))) > _MOST_VALUES:
            raise LimitError(
                f'"{self.label}" needs an array of {size:,} values on the GPU; '
                f"the limit is {_MOST_VALUES:,}. Use a smaller batch."
            )
        self.steps.append((self.label, launch))


class Program:
    def __init__(self, builder: ProgramBuilder) -> None:
        self._gpu, self._externals = builder.gpu, builder.externals
        self._labels = [label for label, _ in builder.steps]
        self._launches = [launch for _, launch in builder.steps]
        self._functions = [_function(self._gpu, *launch[:3]) for launch in self._launches]
        self._fetch_rows = builder.fetch_rows
        uses = [list(buffers_of(launch.job)) for launch in self._launches]
        buffers, ends = list(itertools.chain(*uses)), list(itertools.accumulate(map(len, uses)))
        self._places, self._arena_size = place_in_arena(lifetimes_of(buffers, ends))
        contents = {buffer: buffer.contents for buffer in buffers if buffer.contents is not None}
        self._constants = {
            buffer: uploaded(array) if isinstance(array, np.ndarray) else buffer
            for buffer, array in contents.items()
        }
        tables = (array for buffer, array in contents.items() if not buffer.holds_weights)
        self.nbytes = sum(table.nbytes for table in tables) + _BYTES_PER_LAUNCH * len(uses)
        self._graph: tuple[list[int], Any] = [], None

    def run(self, *externals: Array) -> Array | None:
        """Only fetching the rows that a detector found, which are returned, waits for the GPU."""
        bases = self._bases(externals)
        if self._launches:
            if bases != self._graph[0]:  # a graph holds addresses, which change when a blob grows
                self._graph = bases, self._captured(bases)
            self._graph[1].launch()
        return self._fetch_rows()

    def run_once(self, *externals: Array) -> None:
        """Without making a graph."""
        for start in self._starters(self._bases(externals)):
            start()

    def time_steps(self, *externals: Array) -> list[tuple[str, float]]:
        """Run kernel by kernel, and return each one's label and seconds."""
        cuda, starters = self._gpu.xp.cuda, self._starters(self._bases(externals))
        moments = [cuda.Event() for _ in range(len(starters) + 1)]
        moments[0].record()
        for start, end in zip(starters, moments[1:], strict=True):
            start()
            end.record()
        moments[-1].synchronize()
        seconds = (cuda.get_elapsed_time(*pair) / 1000 for pair in itertools.pairwise(moments))
        return list(zip(self._labels, seconds, strict=True))

    def _bases(self, externals: Sequence[Array]) -> list[int]:
        arena = current_workspace().arena(self._arena_size, self._gpu)
        return [arena, *map(address_of, externals)]

    def _starters(self, bases: Sequence[int]) -> list[Callable[[], None]]:
        addresses = {buffer: bases[0] + 4 * place for buffer, place in self._places.items()}
        addresses |= {buffer: copy.address for buffer, copy in self._constants.items()}
        addresses.update(zip(self._externals, bases[1:], strict=True))
        return [
            functools.partial(function, (blocks,), (threads,), (packed(job, addresses),))
            for function, (*_, blocks, threads, job) in zip(
                self._functions, self._launches, strict=True
            )
        ]

    def _captured(self, bases: Sequence[int]) -> Any:
        starters = self._starters(bases)
        with self._gpu.xp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                for start in starters:
                    start()
            finally:
                graph = stream.end_capture()
        return graph


@functools.cache
def _function(gpu: Device, module: Module, constants: Constants, kernel: str) -> Any:
    return compiled(gpu, module.source(constants)).get_function(kernel)

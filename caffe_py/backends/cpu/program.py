"""A program: steps of kernel calls, and the memory plan of their buffers."""

import ctypes
import time
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...runtime.device import Array, Shape, address_of
from ...runtime.threads import get_num_threads
from ..buffers import Buffer, lifetimes_of, padded_size, place_in_arena
from ..builder import Builder
from ..views import View
from ..workspace import current_workspace
from .copies import add_copy, channels_last
from .scheduler import run_steps
from .tasks import Call, pack

_CYCLES_PER_TASK = 20_000
_CYCLES_PER_THREAD = 150_000
_TASKS_PER_THREAD = 24
_BYTES_OF_OBJECTS = 100_000
"""What Python may need for a program."""


class Batch(NamedTuple):
    """The tasks of one step."""

    label: str
    tasks: int
    calls: Sequence[Call]
    """Each task makes all of these calls in turn."""


class ProgramBuilder(Builder):
    """Collects the steps of a program."""

    def __init__(self) -> None:
        super().__init__()
        self.uses_bfloat16 = False
        self.threads = get_num_threads()
        self.steps: list[Batch] = []
        self.cycles = 0

    def image(self, shape: Shape) -> View:
        return channels_last(shape)

    def copy(self, source: View, target: View) -> View:
        add_copy(self, source, target)
        return target

    def count_work(self, cycles: float) -> None:
        """The total decides how many threads the program is worth."""
        self.cycles += int(cycles)

    def tasks_for(self, cycles: float) -> int:
        """Into how many tasks to cut work that takes one core about `cycles`."""
        self.count_work(cycles)
        rounds = min(int(cycles) // (_CYCLES_PER_TASK * self.threads), _TASKS_PER_THREAD)
        few = min(int(4 * cycles) // _CYCLES_PER_TASK, self.threads)
        return rounds * self.threads or max(few, 1)

    def add(self, tasks: int, *calls: Call) -> None:
        self.steps.append(Batch(self.label, tasks, calls))

    def build(self) -> "Program":
        team = max(min(self.threads, self.cycles // _CYCLES_PER_THREAD), 1)
        return Program(self, team)


class Program:
    def __init__(self, builder: ProgramBuilder, team: int) -> None:
        steps, externals, self._fetch_rows = builder.steps, builder.externals, builder.fetch_rows
        words: list[int] = []
        pointers: list[tuple[int, Buffer]] = []
        calls: list[tuple[int, int]] = []
        table = []
        step_ends = []
        for step in steps:
            table.append((step.tasks, len(calls), len(calls) + len(step.calls)))
            for call in step.calls:
                calls.append((call.address, len(words)))
                pack(call.job, words, pointers)
            step_ends.append(len(pointers))
        self.labels = [step.label for step in steps]
        self._steps = np.array(table, np.int64).reshape(-1, 3)
        self._calls = np.array(calls, np.int64).reshape(-1, 2)
        self._constants = [buffer for _, buffer in pointers]  # the table holds only addresses
        places, self._arena_size = place_in_arena(lifetimes_of(self._constants, step_ends), team)
        # For each pointer: its word, its base in `_jobs`, its offset from it, and each thread's.
        fixes = {
            b: (1, 4 * place, 4 * padded_size(b) * b.is_private) for b, place in places.items()
        }
        fixes |= {buffer: (2 + index, 0, 0) for index, buffer in enumerate(externals)}
        moved = array("q")
        for position, buffer in pointers:
            if buffer in fixes:
                moved.append(position)
                moved.extend(fixes[buffer])
        self._moved, self._bases, offsets, thread_steps = np.reshape(moved, (-1, 4)).T
        self._unbound = np.tile(array("q", words), (team, 1))
        self._unbound[:, self._moved] += offsets + np.arange(team)[:, None] * thread_steps
        self._bound: tuple[list[int], Array] = [], self._unbound
        tables = {b: b.contents for b in self._constants if not b.holds_weights}.values()
        self.nbytes = sum(table.nbytes for table in tables if table is not None)
        self.nbytes += 2 * self._unbound.nbytes + _BYTES_OF_OBJECTS

    def run(self, *externals: Array) -> Array | None:
        """Run on contiguous float32 arrays of the sizes that the program was built for."""
        if len(self._steps):
            run_steps(self._steps, self._calls, self._jobs(externals))
        return self._fetch_rows()

    def time_steps(self, *externals: Array) -> list[tuple[str, float]]:
        """Run, and return each step's label and seconds."""
        jobs, moments = self._jobs(externals), [time.perf_counter()]
        tick = ctypes.CFUNCTYPE(None)(lambda: moments.append(time.perf_counter()))
        run_steps(self._steps, self._calls, jobs, ctypes.cast(tick, ctypes.c_void_p).value or 0)
        return list(zip(self.labels, np.diff(moments).tolist(), strict=True))

    def _jobs(self, externals: Sequence[Array]) -> Array:
        bases = [0, current_workspace().arena(self._arena_size), *map(address_of, externals)]
        bound_to, jobs = self._bound
        if bases != bound_to:
            jobs = self._unbound.copy()
            jobs[:, self._moved] += np.array(bases, np.int64)[self._bases]
            self._bound = bases, jobs
        return jobs

"""A program: steps of kernel calls, and the memory plan of their buffers."""

import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import limits
from ..device import Array
from .scheduler import run_steps
from .tasks import Buffer, Call, pack
from .threads import get_num_threads

_ALIGNMENT = 16
_SLACK = 64
"""Kernels may read this many values past the end of a buffer that is not external."""
_CYCLES_PER_TASK = 20_000
_CYCLES_PER_THREAD = 150_000
_TASKS_PER_THREAD = 12

_local = threading.local()


def aligned_zeros(size: int) -> Array:
    limits.require_memory(4 * size)
    raw = np.zeros(size + _ALIGNMENT + _SLACK, np.float32)
    return raw[-raw.ctypes.data // 4 % _ALIGNMENT :][:size]


def aligned_copy(array: Array) -> Array:
    copy = aligned_zeros(array.size)
    copy[:] = array.ravel()
    return copy


def _arena(size: int) -> int:
    """The address of this thread's working memory, which all programs share."""
    if size > getattr(_local, "size", -1):
        _local.arena, _local.size = None, -1  # frees the old one first
        _local.arena = aligned_zeros(size)
        _local.size, _local.address = size, _local.arena.ctypes.data
    address: int = _local.address
    return address


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class Step(NamedTuple):
    label: str
    tasks: int
    calls: Sequence[Call]
    """Each task makes all of these calls in turn."""


class Builder:
    """Collects the steps of a program."""

    def __init__(self) -> None:
        self.threads = get_num_threads()
        self.steps: list[Step] = []
        self.externals: list[Buffer] = []
        self.label = ""
        self.cycles = 0

    def external(self) -> Buffer:
        """A buffer that is given to `Program.run`, in the order of these calls."""
        self.externals.append(Buffer(is_external=True))
        return self.externals[-1]

    def tasks_for(self, cycles: float) -> int:
        """Into how many tasks to cut work that takes one core about `cycles`."""
        self.cycles += int(cycles)
        rounds = min(int(cycles) // (_CYCLES_PER_TASK * self.threads), _TASKS_PER_THREAD)
        return rounds * self.threads or max(
            min(int(4 * cycles) // _CYCLES_PER_TASK, self.threads), 1
        )

    def add(self, tasks: int, *calls: Call) -> None:
        self.steps.append(Step(self.label, tasks, calls))

    def build(self) -> "Program":
        team = max(min(self.threads, self.cycles // _CYCLES_PER_THREAD), 1)
        return Program(self.steps, self.externals, team)


class Program:
    def __init__(self, steps: Sequence[Step], externals: Sequence[Buffer], team: int) -> None:
        words: list[int] = []
        pointers: list[tuple[int, Buffer]] = []
        calls: list[tuple[int, int]] = []
        table = []
        lifetimes: dict[Buffer, list[int]] = {}
        for index, step in enumerate(steps):
            table.append((step.tasks, len(calls), len(calls) + len(step.calls)))
            known = len(pointers)
            for call in step.calls:
                calls.append((call.address, len(words)))
                pack(call.job, words, pointers)
            for _, buffer in pointers[known:]:
                lifetimes.setdefault(buffer, [index, index])[1] = index
        self.labels = [step.label for step in steps]
        self._steps = np.array(table, np.int64).reshape(-1, 3)
        self._calls = np.array(calls, np.int64).reshape(-1, 2)
        self._constants = [buffer.contents for buffer in lifetimes]
        places, self._arena_size = _place(lifetimes, team)
        bases = {buffer: 2 + index for index, buffer in enumerate(externals)}
        base_of_word, thread_step = [0] * len(words), [0] * len(words)
        for position, buffer in pointers:
            if buffer.contents is not None:
                words[position] += buffer.contents.__array_interface__["data"][0]
            elif buffer.is_external:
                base_of_word[position] = bases[buffer]
            else:
                words[position] += 4 * places[buffer]
                base_of_word[position] = 1
                thread_step[position] = 4 * _padded(buffer) * buffer.is_private
        self._unbound = np.array(words, np.int64) + np.outer(np.arange(team), thread_step)
        self._base_of_word = np.array(base_of_word, np.intp)
        self._bound: tuple[list[int], Array] = [], self._unbound

    def run(self, *externals: Array) -> None:
        """Run on contiguous float32 arrays of the sizes that the program was built for."""
        if len(self._steps):
            run_steps(self._steps, self._calls, self._jobs(externals))

    def time_steps(self, *externals: Array) -> list[tuple[str, float]]:
        """Run a step at a time, and return each one's label and seconds."""
        jobs, seconds = self._jobs(externals), []
        for index in range(len(self._steps)):
            start = time.perf_counter()
            run_steps(self._steps[index : index + 1], self._calls, jobs)
            seconds.append(time.perf_counter() - start)
        return list(zip(self.labels, seconds, strict=True))

    def _jobs(self, externals: Sequence[Array]) -> Array:
        addresses = (array.__array_interface__["data"][0] for array in externals)
        bases = [0, _arena(self._arena_size), *addresses]
        bound_to, jobs = self._bound
        if bases != bound_to:
            jobs = self._unbound + np.array(bases, np.int64)[self._base_of_word]
            self._bound = bases, jobs
        return jobs


def _padded(buffer: Buffer) -> int:
    return round_up(buffer.size, _ALIGNMENT)


def _place(lifetimes: dict[Buffer, list[int]], team: int) -> tuple[dict[Buffer, int], int]:
    """Give each buffer the lowest gap that is free during its life. Also returns the total size."""
    places: dict[Buffer, int] = {}
    alive: list[tuple[int, int, int]] = []
    total = 0
    for buffer, (first, last) in lifetimes.items():
        if buffer.contents is not None or buffer.is_external:
            continue
        size = _padded(buffer) * (team if buffer.is_private else 1)
        alive = sorted(block for block in alive if block[2] >= first)
        place = 0
        for start, end, _ in alive:
            if start - place >= size:
                break
            place = end
        places[buffer] = place
        alive.append((place, place + size, last))
        total = max(total, place + size)
    return places, total

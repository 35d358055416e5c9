"""Batches made ahead of time by worker threads."""

import concurrent.futures
import contextlib
import os
import sys
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from ..runtime.threads import usable_cpus

_T_co = TypeVar("_T_co", covariant=True)

MOST_BATCHES_AHEAD = 64
_FORK_WAIT_SECONDS = 10
_workers: int | None = None


def set_workers(count: int | None) -> None:
    """How many threads each new data layer gets. 0 prefetches nothing; None is the default."""
    global _workers
    if count is not None and count < 0:
        raise ValueError(f"The number of workers cannot be {count}.")
    _workers = count


def workers() -> int:
    """By default one for each core that this process may use, up to 8."""
    return min(usable_cpus(), 8) if _workers is None else _workers


class Prefetcher(Generic[_T_co]):
    """`make(0)`, `make(1)` ... up to `count`, computed ahead of their use.

    A result must depend on its index alone, so that the number of threads changes nothing. An
    exception is raised when its index is asked for. Threads start at the first request and end
    when the prefetcher is collected.
    """

    def __init__(
        self, make: Callable[[int], _T_co], threads: int, depth: int, count: int = sys.maxsize
    ) -> None:
        self._make, self._threads, self._count = make, threads, count
        self._depth = max(min(depth, MOST_BATCHES_AHEAD), threads) if threads else 0
        self._start_over()
        _living.add(self)

    def _start_over(self) -> None:
        self._pool = ThreadPoolExecutor(max(1, self._threads), "caffe-py-data")
        self._ahead: dict[int, Future[_T_co]] = {}

    def __getitem__(self, index: int) -> _T_co:
        wanted = range(index + 1, min(index + 1 + self._depth, self._count))
        future = self._ahead.pop(index, None)
        for stale in self._ahead.keys() - wanted:
            self._ahead.pop(stale).cancel()
        result = self._make(index) if future is None else future.result()
        # Pools take no work once the main thread has ended; a thread that trains on does it itself.
        with contextlib.suppress(RuntimeError):
            for upcoming in wanted:
                if upcoming not in self._ahead:
                    self._ahead[upcoming] = self._pool.submit(self._make, upcoming)
        return result


_living: weakref.WeakSet[Prefetcher[object]] = weakref.WeakSet()


def _before_fork() -> None:
    """Let the workers fall idle: a lock that one held would stay locked in the child."""
    busy = [future for prefetcher in list(_living) for future in list(prefetcher._ahead.values())]
    concurrent.futures.wait(busy, _FORK_WAIT_SECONDS)


def _in_child() -> None:
    for prefetcher in list(_living):
        prefetcher._start_over()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)

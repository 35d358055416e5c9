"""The processes that train one net together: one alone, or the ranks of an MPI run."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..blob import Blob
from ..errors import CRASHED, UNUSABLE_INPUT, CaffeError, DeviceError
from ..runtime import device
from ..runtime.extras import require
from ..runtime.threads import get_num_threads, set_num_threads
from . import ranks
from .log import logger
from .signals import Request

_LAUNCHER_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")  # Open MPI; MPICH and Intel MPI
_MOST_CORES = 8192


class Team:
    """A process on its own. In a larger team, all members must make the same calls in order."""

    rank = 0
    size = 1
    local_rank = 0
    """Its place among the members on this machine."""
    local_size = 1

    def from_leader(self, value: int) -> int:
        """Rank 0's value."""
        return value

    def copy_leader(self, blobs: Sequence[Blob]) -> None:
        """Give the blobs rank 0's values."""

    def mean(self, value: float) -> float:
        return value

    def average_gradients(self, blobs: Sequence[Blob]) -> None:
        """Replace each gradient by its mean over the members."""

    def any_request(self, request: Request) -> Request:
        """All that any member has been asked to do."""
        return request


class MpiTeam(Team):
    """Gradients pass through host memory, so the MPI library needs no CUDA support."""

    def __init__(self) -> None:
        try:
            self._mpi: Any = require("mpi4py.MPI", "Training under mpiexec")
        except CaffeError:
            raise
        except RuntimeError as error:
            raise DeviceError(f"mpi4py cannot start: {error}") from error
        self._world = self._mpi.COMM_WORLD
        self._machine = self._world.Split_type(self._mpi.COMM_TYPE_SHARED)
        self.rank, self.size = self._world.rank, self._world.size
        self.local_rank, self.local_size = self._machine.rank, self._machine.size

    def from_leader(self, value: int) -> int:
        shared = np.array([value], np.int64)
        self._world.Bcast(shared)
        return int(shared[0])

    def copy_leader(self, blobs: Sequence[Blob]) -> None:
        for blob in blobs:
            values = blob.host_array().copy()
            self._world.Bcast(values)
            blob.load(values)

    def mean(self, value: float) -> float:
        total = np.array([value])
        self._world.Allreduce(self._mpi.IN_PLACE, total)
        return float(total[0]) / self.size

    def average_gradients(self, blobs: Sequence[Blob]) -> None:
        if not blobs:
            return
        xp = device.current().xp
        total = device.to_host(xp.concatenate([blob.grad.ravel() for blob in blobs]))
        self._world.Allreduce(self._mpi.IN_PLACE, total)
        total, start = xp.asarray(total), 0
        for blob in blobs:
            part = total[start : start + blob.count]
            xp.multiply(part, 1 / self.size, out=blob.writable_grad().ravel())
            start += blob.count

    def any_request(self, request: Request) -> Request:
        flags = np.array([request], np.int32)
        self._world.Allreduce(self._mpi.IN_PLACE, flags, self._mpi.BOR)
        return Request(int(flags[0]))

    def share_of_cores(self) -> int:
        """This rank's cores, divided among the ranks that the launcher put on any of them."""
        mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        ranks_on_core = np.bincount([core % _MOST_CORES for core in mine], minlength=_MOST_CORES)
        is_mine = ranks_on_core > 0
        self._machine.Allreduce(self._mpi.IN_PLACE, ranks_on_core)
        return max(get_num_threads() // int(ranks_on_core[is_mine].max()), 1)

    def abort(self, status: int) -> None:
        self._world.Abort(status)


@contextmanager
def launched_team() -> Iterator[Team]:
    """The ranks that `mpiexec` started, or this process alone. An exception ends all ranks."""
    expected = max(int(os.environ.get(name, 1)) for name in _LAUNCHER_SIZES)
    if expected == 1:
        yield Team()
        return
    team = MpiTeam()
    if team.size != expected:
        raise DeviceError(
            f"mpiexec started {expected} ranks, but mpi4py sees {team.size}. "
            "Use the mpiexec of the MPI library that mpi4py loads."
        )
    ranks.set_current(team.rank, team.size)
    set_num_threads(team.share_of_cores())
    try:
        yield team
    except BaseException as error:
        # The other ranks would wait for this one for ever.
        is_ours = isinstance(error, CaffeError)
        logger.critical("Rank %d: %s", team.rank, error, exc_info=not is_ours)
        team.abort(UNUSABLE_INPUT if is_ours else CRASHED)
        raise
    finally:
        ranks.set_current(0, 1)

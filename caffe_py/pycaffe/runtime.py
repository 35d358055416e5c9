"""pycaffe's process-wide odds and ends: the log, a timer, and the solver's rank."""

import logging
import time
from typing import NoReturn

from ..errors import UnsupportedError
from ..runtime import device
from ..training import ranks
from ..training.log import log_by_default, logger

_GLOG_LEVELS = (logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)


def init_log(level: int = 0, stderr: bool = True) -> None:
    """Log from glog's `level` up: 0 is information, 1 warnings, 2 errors and 3 fatal errors."""
    logger.setLevel(_GLOG_LEVELS[min(max(level, 0), 3)])
    if stderr:
        log_by_default()


def log(message: str) -> None:
    log_by_default()
    logger.info("%s", message, stacklevel=2)


class Timer:
    """A stopwatch that waits for the GPU. Reading `ms` stops it."""

    def __init__(self) -> None:
        self._started: float | None = None
        self._seconds = 0.0

    def start(self) -> None:
        if self._started is None:
            self._started = _now()

    def stop(self) -> None:
        if self._started is not None:
            self._seconds, self._started = _now() - self._started, None

    @property
    def ms(self) -> float:
        self.stop()
        return 1000 * self._seconds


def _now() -> float:
    if device.current().is_gpu:
        device.current().xp.cuda.Device().synchronize()
    return time.perf_counter()


def solver_rank() -> int:
    return ranks.current().rank


def solver_count() -> int:
    return ranks.current().count


def set_solver_rank(rank: int) -> None:
    ranks.set_current(rank, max(solver_count(), rank + 1))  # scripts set the two in either order


def set_solver_count(count: int) -> None:
    ranks.set_current(min(solver_rank(), count - 1), count)


def set_multiprocess(enabled: bool) -> None:
    """Has no effect: each rank is always a process."""


def has_nccl() -> bool:
    """Whether `NCCL` can be used. It cannot, as in a Caffe that was built without it."""
    return False


class NCCL:
    """Refuses: ranks that went on without it would each train a model of their own."""

    def __init__(self, solver: object, uid: bytes) -> None:
        self.new_uid()

    @staticmethod
    def new_uid() -> NoReturn:
        raise UnsupportedError(
            "caffe.NCCL is not available. To train on several GPUs, use the caffe-py train command."
        )

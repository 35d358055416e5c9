"""Threads that share a net take turns: kernels check no bounds, so shapes must hold still."""

import os
import threading
import weakref


class Turns:
    """Holds a lock, which a fork replaces: the thread that had it may be gone."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        _all.add(self)

    def is_mine(self) -> bool:
        return bool(self.lock._is_owned())  # type: ignore[attr-defined]


_all: weakref.WeakSet[Turns] = weakref.WeakSet()


def _renew_locks() -> None:
    for turns in _all:
        turns.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)

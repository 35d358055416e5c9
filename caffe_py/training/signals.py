"""Turns signals into requests, which a solver serves between two iterations."""

import enum
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

_SAME_PRESS_SECONDS = 1.0
"""Wrappers such as `timeout` pass one Ctrl-C on, so that it arrives twice."""


class Request(enum.IntFlag):
    NONE = 0
    SNAPSHOT = 1
    STOP = 2
    """Snapshot and stop."""


@contextmanager
def forwarding(
    effects: Mapping[signal.Signals, Request], ask: Callable[[Request], None]
) -> Iterator[dict[int, float]]:
    """Call `ask` with each signal's effect, and yield when each was first received.

    A second Ctrl-C, after one that asked to stop, raises KeyboardInterrupt at once.
    """
    received: dict[int, float] = {}

    def handle(number: int, frame: object) -> None:
        effect, now = effects[signal.Signals(number)], time.monotonic()
        is_repeat = now - received.setdefault(number, now) > _SAME_PRESS_SECONDS
        if number == signal.SIGINT and effect == Request.STOP and is_repeat:
            raise KeyboardInterrupt
        ask(effect)

    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in effects:
                handlers.callback(signal.signal, number, signal.signal(number, handle))
        yield received


@contextmanager
def deferring_interrupt(ask: Callable[[Request], None]) -> Iterator[None]:
    """Make Ctrl-C ask to stop, and raise it after the block. A program's own handler is kept."""
    is_unclaimed = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    with forwarding({signal.SIGINT: Request.STOP} if is_unclaimed else {}, ask) as received:
        yield
    if received:
        raise KeyboardInterrupt

"""Interleaved timing, so that a machine's changing speed affects all contestants alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

Trial = Callable[[], float]
"""Does the work once, and returns the seconds that it took."""

_SETTLING_SECONDS = 0.12
"""Other runtimes' threads keep spinning for a while after their turn."""


def timed(work: Callable[[], object]) -> Trial:
    def trial() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return trial


@dataclass
class Standings:
    rounds: dict[str, list[float]]
    """Each contestant's median seconds in each round."""

    def seconds(self, name: str) -> float:
        return statistics.median(self.rounds[name])

    def speed(self, name: str, other: str) -> float:
        """How many times as fast `name` is as `other`: the median of the rounds' ratios."""
        pairs = zip(self.rounds[name], self.rounds[other], strict=True)
        return statistics.median(theirs / ours for ours, theirs in pairs)


def race(trials: Mapping[str, Trial], rounds: int, turn_seconds: float) -> Standings:
    """In each round, each contestant warms up with one trial and then has a turn of several."""
    standings = Standings({name: [] for name in trials})
    for _ in range(rounds):
        for name, trial in trials.items():
            time.sleep(_SETTLING_SECONDS)
            trial()
            deadline, seconds = time.perf_counter() + turn_seconds, [trial()]
            while time.perf_counter() < deadline:
                seconds.append(trial())
            standings.rounds[name].append(statistics.median(seconds))
    return standings

"""This process's place in a data-parallel run."""

from typing import NamedTuple


class Ranks(NamedTuple):
    rank: int
    count: int  # type: ignore[assignment]  # hides tuple.count

    def positions(self, batch: int, batch_size: int) -> range:
        """This rank's records of a batch. Together the ranks take one run of the stream."""
        span = batch_size * self.count
        return range(batch * span + self.rank, (batch + 1) * span, self.count)


_current = Ranks(0, 1)


def current() -> Ranks:
    return _current


def set_current(rank: int, count: int) -> None:
    """From now on, a new TRAIN-phase data layer takes every `count`-th record from `rank`."""
    global _current
    if not 0 <= rank < count:
        raise ValueError(f"Rank {rank} is not one of {count} ranks.")
    _current = Ranks(rank, count)

"""Runs any number of samples through a net whose batch size is fixed."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ShapeError
from ..runtime.device import Array

Arrays = dict[str, Array]


class Batches:
    """Cuts samples into batches, of which the last is filled up with zeros."""

    def __init__(self, samples: Mapping[str, ArrayLike], size: int) -> None:
        self._samples = {name: np.asarray(values) for name, values in samples.items()}
        counts = {name: len(array) for name, array in self._samples.items()}
        if len(set(counts.values())) != 1:
            raise ShapeError(f"Expected as many samples for each input, but found {counts}.")
        self.count, self.size = min(counts.values()), size

    def __iter__(self) -> Iterator[Arrays]:
        for start in range(0, self.count, self.size):
            yield {name: self._padded(array[start:]) for name, array in self._samples.items()}

    def _padded(self, array: Array) -> Array:
        batch = np.zeros((self.size, *array.shape[1:]), array.dtype)
        batch[: len(array)] = array[: self.size]
        return batch


class Results:
    """Collects what a net gives for each of `batches`, without the padding's share."""

    def __init__(self, batches: Batches) -> None:
        self._left, self._size = batches.count, batches.size
        self._parts: dict[str, list[Array]] = {}

    def add(self, results: Arrays) -> None:
        for name, result in results.items():
            is_per_sample = result.shape[:1] == (self._size,)
            real = result[: self._left] if is_per_sample else result
            self._parts.setdefault(name, []).append(np.array(real, ndmin=1))
        self._left -= self._size

    def joined(self) -> Arrays:
        for name, parts in self._parts.items():
            if len({part.shape[1:] for part in parts}) > 1:
                raise ShapeError(
                    f'The shape of "{name}" changes from batch to batch. Call forward on each.'
                )
        return {name: np.concatenate(parts) for name, parts in self._parts.items()}

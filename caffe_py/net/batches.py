"""Runs any number of samples through a net whose batch size is fixed."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from ..device import Array
from ..errors import ShapeError

Arrays = dict[str, Array]


def in_batches(
    run: Callable[[Arrays], Arrays], samples: Mapping[str, ArrayLike], batch_size: int
) -> Arrays:
    """Join the results of `run` over all batches. The last batch is filled up with zeros."""
    arrays = {name: np.asarray(values) for name, values in samples.items()}
    counts = {name: len(array) for name, array in arrays.items()}
    if len(set(counts.values())) != 1:
        raise ShapeError(f"Expected the same number of samples for each input, but found {counts}.")
    count = min(counts.values())
    parts: dict[str, list[Array]] = {}
    for start in range(0, count, batch_size):
        real = min(batch_size, count - start)
        batch = {name: _padded(array[start:], batch_size) for name, array in arrays.items()}
        for name, result in run(batch).items():
            per_sample = result.shape[:1] == (batch_size,)
            parts.setdefault(name, []).append(np.array(result[:real] if per_sample else result))
    return {name: np.concatenate([np.atleast_1d(p) for p in part]) for name, part in parts.items()}


def _padded(array: Array, size: int) -> Array:
    batch = np.zeros((size, *array.shape[1:]), array.dtype)
    batch[: len(array)] = array[:size]
    return batch

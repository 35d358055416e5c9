"""Heaps of scored indices, for taking the best few of many without sorting them all.

A key is an int64 that holds a float32 score and an index. A higher score makes a higher key, and so
does a lower index at the same score. A heap has its best key first.
"""

from typing import TypeAlias

import numpy as np

from ...runtime.compilation import jit_part
from ...runtime.device import Array
from ..buffers import Keys

Heap: TypeAlias = Array | Keys

NO_KEY = -(1 << 63)
"""Below every key."""

_LOW_BITS = (1 << 31) - 1


@jit_part
def key_of(score: np.float32, index: int) -> int:
    bits = int(np.float32(score + np.float32(0)).view(np.int32))  # adding 0 turns -0 into 0
    ordered = np.int64(bits ^ _LOW_BITS if bits < 0 else bits)
    return int((ordered << 32) | (_LOW_BITS - index))


@jit_part
def index_of(key: int) -> int:
    return _LOW_BITS - (key & _LOW_BITS)


@jit_part
def heapify(heap: Heap, size: int) -> None:
    for place in range(size // 2 - 1, -1, -1):
        _sink(heap, size, place, heap[place])


@jit_part
def replace_best(heap: Heap, size: int, key: int) -> int:
    """Put `key` in place of the best one, or only remove that if it is NO_KEY; return the size."""
    if key == NO_KEY:
        size -= 1
        key = heap[size]
    _sink(heap, size, np.int64(0), key)
    return size


@jit_part
def _sink(heap: Heap, size: int, place: int | np.int64, key: int) -> None:
    while 2 * place + 1 < size:
        left, right = 2 * place + 1, min(2 * place + 2, size - 1)
        child = left + (heap[right] > heap[left])
        if heap[child] <= key:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = key

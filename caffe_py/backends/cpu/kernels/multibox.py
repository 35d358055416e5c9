"""The sequential steps of SSD's loss: matching boxes to truths, and mining hard examples."""

import numpy as np

from ....maths import matching
from ....maths.matching import IGNORED, UNMATCHED
from ....runtime.compilation import jit, jit_part
from ....runtime.device import Array
from ....runtime.threads import parallel_for
from ..boxes import box_at, box_iou
from ..ranking import NO_KEY, heapify, index_of, key_of, replace_best

_LEAST_OVERLAP = 1e-6


@matching.match.on("cpu")
def match(
    boxes: Array, ignored: Array, truths: Array, starts: Array, threshold: float
) -> tuple[Array, Array]:
    shape = len(starts) - 1, boxes.shape[1]
    matches, overlaps = np.empty(shape, np.int32), np.empty(shape, np.float32)
    boxes, truths = (np.ascontiguousarray(array, np.float32) for array in (boxes, truths))
    arguments = boxes, np.ascontiguousarray(ignored), truths, starts, np.float32(threshold)
    parallel_for(_match, shape[0], *arguments, matches, overlaps, work=10 * len(truths) * shape[1])
    return matches, overlaps


@jit
def _match(
    start: int,
    stop: int,
    boxes: Array,
    ignored: Array,
    truths: Array,
    starts: Array,
    threshold: np.float32,
    matches: Array,
    overlaps: Array,
) -> None:
    count = boxes.shape[1]
    nearest, favourites = np.empty(count, np.int32), np.empty(len(truths), np.int64)
    for job in range(start, stop):
        own, chosen, best = boxes[job % len(boxes)], matches[job], overlaps[job]
        skipped = ignored[job % len(ignored)]
        for i in range(count):
            chosen[i], best[i], nearest[i] = IGNORED if skipped[i] else UNMATCHED, 0, UNMATCHED
        members = range(starts[job], starts[job + 1])
        for truth in members:
            favourites[truth] = _compare(own, truths, truth, chosen, best, nearest)
        for _ in members:
            winner = starts[job]
            for truth in members:
                if favourites[truth] > favourites[winner]:
                    winner = truth
            if favourites[winner] == NO_KEY:
                break
            claimed = index_of(favourites[winner])
            chosen[claimed], favourites[winner] = winner, NO_KEY
            for truth in members:
                if favourites[truth] != NO_KEY and index_of(favourites[truth]) == claimed:
                    favourites[truth] = _compare(own, truths, truth, chosen, best, nearest)
        for i in range(count):
            if chosen[i] == UNMATCHED and best[i] >= threshold:
                chosen[i] = nearest[i]


@jit_part
def _compare(
    boxes: Array, truths: Array, truth: int, chosen: Array, best: Array, nearest: Array
) -> int:
    """The key of the free box that overlaps `truth` most. Boxes note it if it is their best yet."""
    favourite, target = NO_KEY, box_at(truths, truth)
    for i in range(len(boxes)):
        overlap = box_iou(box_at(boxes, i), target, np.float32(0))
        if overlap > _LEAST_OVERLAP and chosen[i] == UNMATCHED:
            favourite = max(favourite, key_of(overlap, i))
            if overlap > best[i]:
                best[i], nearest[i] = overlap, truth
    return favourite


@matching.hardest.on("cpu")
def hardest(losses: Array, eligible: Array, quotas: Array) -> Array:
    picked = np.zeros(losses.shape, np.bool_)
    arguments = np.ascontiguousarray(losses, np.float32), np.ascontiguousarray(eligible), quotas
    parallel_for(_pick_hardest, len(losses), *arguments, picked, work=10 * losses.size)
    return picked


@jit
def _pick_hardest(
    start: int, stop: int, losses: Array, eligible: Array, quotas: Array, picked: Array
) -> None:
    heap = np.empty(losses.shape[1], np.int64)
    for row in range(start, stop):
        size = 0
        for i in range(losses.shape[1]):
            heap[size] = key_of(losses[row, i], i)
            size += eligible[row, i]
        heapify(heap, size)
        for _ in range(min(quotas[row], size)):
            picked[row, index_of(heap[0])] = True
            size = replace_best(heap, size, NO_KEY)

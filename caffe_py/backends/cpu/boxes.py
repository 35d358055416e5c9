"""One box at a time, in float32: overlaps, and a step of greedy non-maximum suppression.

Each candidate is tested against the boxes kept so far. That order is the one under which Caffe's
shrinking threshold is defined, and it lets a caller stop at any time.
"""

from typing import TypeAlias

import numpy as np

from ...runtime.compilation import jit_part
from ...runtime.device import Array
from ..buffers import Pointer

Box: TypeAlias = tuple[np.float32, np.float32, np.float32, np.float32]

BLOCK = 32
"""Kept boxes lie in blocks of shape (4, BLOCK), so that a block is tested with vectors."""


@jit_part
def box_at(boxes: Array, row: int) -> Box:
    return boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]


@jit_part
def box_iou(a: Box, b: Box, pixel: np.float32) -> np.float32:
    """Intersection over union. The comparisons are Caffe's, so that NaN acts as it does there."""
    width = (b[2] if b[2] < a[2] else a[2]) - (b[0] if a[0] < b[0] else a[0]) + pixel
    height = (b[3] if b[3] < a[3] else a[3]) - (b[1] if a[1] < b[1] else a[1]) + pixel
    area_a = (a[2] - a[0] + pixel) * (a[3] - a[1] + pixel)
    area_b = (b[2] - b[0] + pixel) * (b[3] - b[1] + pixel)
    shared, zero = width * height, np.float32(0)
    ratio = shared / (area_a + area_b - shared)
    return ratio if (width > zero) & (height > zero) else zero


@jit_part
def kept_box(kept: Array | Pointer, block: int, lane: int) -> Box:
    first = 4 * BLOCK * block + lane
    xmin, ymin = kept[np.uintp(first)], kept[np.uintp(first + BLOCK)]
    return xmin, ymin, kept[np.uintp(first + 2 * BLOCK)], kept[np.uintp(first + 3 * BLOCK)]


@jit_part
def admit(
    box: Box, kept: Array | Pointer, count: int, threshold: np.float32, pixel: np.float32
) -> bool:
    """Add `box` to the `count` boxes in `kept`, unless one suppresses it."""
    for start in range(0, count, BLOCK):
        filled, suppressed = np.int32(min(count - start, BLOCK)), False
        for i in range(BLOCK):
            allowed = box_iou(box, kept_box(kept, start // BLOCK, i), pixel) <= threshold
            suppressed |= bool((np.int32(i) < filled) & (not allowed))
        if suppressed:
            return False
    block, lane = divmod(count, BLOCK)
    # What memory held before may be denormal, and slow to compute with.
    for i in range(0 if lane else 4 * BLOCK):
        kept[4 * BLOCK * block + i] = 0
    for corner in range(4):
        kept[(4 * block + corner) * BLOCK + lane] = box[corner]
    return True


@jit_part
def tightened(threshold: np.float32, eta: np.float32) -> np.float32:
    """The threshold after one more box is kept."""
    return threshold * eta if threshold > 0.5 else threshold

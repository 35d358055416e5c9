"""Judging detections against true boxes, on the host and in float32."""

import numpy as np

from ....maths import matching
from ....runtime.compilation import jit, jit_part
from ....runtime.device import Array
from ..boxes import Box, box_at, box_iou


@matching.judge.on("cpu")
@jit
def judge(
    found: Array,
    order: Array,
    starts: Array,
    stops: Array,
    truths: Array,
    excused: Array,
    threshold: np.float32,
    pixels: bool,
    area_margin: np.float32,
    rows: Array,
) -> None:
    taken = np.zeros(len(truths), np.bool_)
    for row, d in enumerate(order):
        box = found[d, 3], found[d, 4], found[d, 5], found[d, 6]
        best, nearest = np.float32(0), 0
        for t in range(starts[d], stops[d]):
            true = box_at(truths, t)
            iou = (
                _pixel_iou(box, true, area_margin) if pixels else box_iou(box, true, np.float32(0))
            )
            if iou > best:
                best, nearest = iou, t
        right, wrong = False, True
        if best >= threshold:
            right = not (excused[nearest] or taken[nearest])
            wrong = not (excused[nearest] or right)
            taken[nearest] = True
        for column in range(3):
            rows[row, column] = found[d, column]
        rows[row, 3], rows[row, 4] = right, wrong


@jit_part
def _pixel_iou(a: Box, b: Box, margin: np.float32) -> np.float32:
    """By Caffe's rule, under which boxes that are apart share one pixel."""
    shared = np.float32(1)
    if not (a[0] > b[2] or a[1] > b[3] or b[0] > a[2] or b[1] > a[3]):
        common = max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])
        shared = _area(common, np.float32(1))
    return shared / (_area(a, margin) + _area(b, margin) - shared)


@jit_part
def _area(box: Box, margin: np.float32) -> np.float32:
    width, height = box[2] - box[0], box[3] - box[1]
    return np.float32(0) if width < 0 or height < 0 else (width + margin) * (height + margin)

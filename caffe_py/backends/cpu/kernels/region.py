"""YOLOv2's loss. Classes are activated only in the few slots that answer for a truth."""

import math
from typing import NamedTuple

import numpy as np

from ....maths import region_loss as definition
from ....maths.region import RegionDecoder
from ....maths.region_loss import WARM_UP_SCALE, Statistics
from ....maths.truths import Truths
from ....runtime.compilation import jit, jit_part, jit_sums
from ....runtime.device import Array
from ....runtime.threads import parallel_for
from ..boxes import Box, box_iou

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_OBJECTNESS, _CLASSES = 4, 5
"""Where they are among a slot's values."""
_IOU, _CLASS, _OBJECT, _ANY_OBJECT, _RECALLED, _COST = range(6)
"""An image's totals."""


class _Rules(NamedTuple):
    thresh: float
    noobject_scale: float
    object_scale: float
    class_scale: float
    coord_scale: float
    softmax: bool
    bias_match: bool
    rescore: bool


@definition.region_loss.on("cpu")
def region_loss(
    raw: Array, decoder: RegionDecoder, truths: Truths, warm_up: bool, slopes: Array
) -> tuple[float, Statistics]:
    param = decoder.param
    if raw.dtype != np.float32 or decoder.tree or param.coords > 4 or param.background:
        return definition.region_loss.body(raw, decoder, truths, warm_up, slopes)
    rules = _Rules(*[getattr(param, name) for name in _Rules._fields])
    shape = len(raw), param.num, _CLASSES + param.classes, *raw.shape[2:]
    counts, totals = truths.is_box.sum(axis=1), np.zeros((len(raw), _COST + 1))
    given = raw.reshape(shape), decoder.anchors, truths.rows, truths.labels, counts, rules, warm_up
    slots = raw.size // shape[2]
    parallel_for(_images, len(raw), *given, slopes.reshape(shape), totals, work=100 * slots)
    *sums, cost = totals.sum(axis=0).tolist()
    count = int(counts.sum())
    divisors = count, count, count, slots, count
    means = [total / n if n else math.nan for total, n in zip(sums, divisors, strict=True)]
    return cost, Statistics._make([*means, count])


@jit
def _images(
    start: int,
    stop: int,
    raw: Array,
    anchors: Array,
    rows: Array,
    labels: Array,
    counts: Array,
    rules: _Rules,
    warm_up: bool,
    slopes: Array,
    totals: Array,
) -> None:
    count, values, height, width = raw.shape[1:]
    active = np.empty((count, _CLASSES, height, width), np.float32)
    corners = np.empty((4, count, height, width), np.float32)
    scratch = np.empty(max(values, count * height * width), np.float32)
    for n in range(start, stop):
        delta, truths = slopes[n], rows[n, : counts[n]]
        delta.fill(0)
        _decode(raw[n], anchors, active, corners)
        _best_overlaps(corners.reshape(4, -1), truths, scratch)
        totals[n, _ANY_OBJECT] = _pull_all_slots(active, scratch, rules, warm_up, delta)
        for t in range(len(truths)):
            a, y, x = _teach_box(truths[t], anchors, active, corners, rules, delta, totals[n])
            classes = raw[n, a, _CLASSES:, y, x], delta[a, _CLASSES:, y, x]
            totals[n, _CLASS] += _teach_classes(*classes, labels[n, t], rules, scratch)
        totals[n, _COST] = _sum_of_squares(delta.reshape(-1))
        for a, y, x in np.ndindex(count, height, width):
            for v in (0, 1, _OBJECTNESS):
                delta[a, v, y, x] *= active[a, v, y, x] * (_ONE - active[a, v, y, x])


@jit_part
def _sigmoid(x: np.float32) -> np.float32:
    y: np.float32 = _ONE / (_ONE + np.exp(-x))
    return y


@jit_part
def _box(x: np.float32, y: np.float32, width: np.float32, height: np.float32) -> Box:
    return x - width * _HALF, y - height * _HALF, x + width * _HALF, y + height * _HALF


@jit_part
def _decode(raw: Array, anchors: Array, active: Array, corners: Array) -> None:
    """Activate all but the classes, and find each slot's box."""
    count, _, height, width = raw.shape
    columns, rows = np.float32(width), np.float32(height)
    for a, y, x in np.ndindex(count, height, width):
        for v in range(_CLASSES):
            active[a, v, y, x] = raw[a, v, y, x] if 2 <= v < 4 else _sigmoid(raw[a, v, y, x])
        box = _box(
            (np.float32(x) + active[a, 0, y, x]) / columns,
            (np.float32(y) + active[a, 1, y, x]) / rows,
            np.exp(raw[a, 2, y, x]) * anchors[a, 0] / columns,
            np.exp(raw[a, 3, y, x]) * anchors[a, 1] / rows,
        )
        for side in range(4):
            corners[side, a, y, x] = box[side]


@jit_part
def _best_overlaps(corners: Array, truths: Array, best: Array) -> None:
    best.fill(0)
    for t in range(len(truths)):
        true_box = _box(truths[t, 0], truths[t, 1], truths[t, 2], truths[t, 3])
        for i in range(corners.shape[1]):
            box = corners[0, i], corners[1, i], corners[2, i], corners[3, i]
            overlap = box_iou(box, true_box, _ZERO)
            best[i] = overlap if overlap > best[i] else best[i]


@jit_part
def _pull_all_slots(
    active: Array, best: Array, rules: _Rules, warm_up: bool, delta: Array
) -> float:
    """Returns the sum of their objectness."""
    count, _, height, width = active.shape
    total = 0.0
    for slot, (a, y, x) in enumerate(np.ndindex(count, height, width)):
        total += active[a, _OBJECTNESS, y, x]
        if not best[slot] > rules.thresh:
            delta[a, _OBJECTNESS, y, x] = -rules.noobject_scale * active[a, _OBJECTNESS, y, x]
        for v in range(4 * warm_up):
            delta[a, v, y, x] = WARM_UP_SCALE * (0.5 * (v < 2) - active[a, v, y, x])
    return total


@jit_part
def _teach_box(
    truth: Array,
    anchors: Array,
    active: Array,
    corners: Array,
    rules: _Rules,
    delta: Array,
    totals: Array,
) -> tuple[int, int, int]:
    """Returns the slot that answers for the truth."""
    height, width = active.shape[2:]
    columns, rows = np.float32(width), np.float32(height)
    x, y = min(int(truth[0] * columns), width - 1), min(int(truth[1] * rows), height - 1)
    a, most = 0, _ZERO
    for other in range(len(anchors)):
        across, down = anchors[other, 0], anchors[other, 1]
        if not rules.bias_match:
            across *= np.exp(active[other, 2, y, x])
            down *= np.exp(active[other, 3, y, x])
        shape = _ZERO, _ZERO, across / columns, down / rows
        likeness = box_iou(shape, (_ZERO, _ZERO, truth[2], truth[3]), _ZERO)
        if likeness > most:
            a, most = other, likeness
    targets = (
        truth[0] * columns - np.float32(x),
        truth[1] * rows - np.float32(y),
        np.log(truth[2] * columns / anchors[a, 0]),
        np.log(truth[3] * rows / anchors[a, 1]),
    )
    scale = rules.coord_scale * (2 - truth[2] * truth[3])
    for v in range(4):
        delta[a, v, y, x] = scale * (targets[v] - active[a, v, y, x])
    box = corners[0, a, y, x], corners[1, a, y, x], corners[2, a, y, x], corners[3, a, y, x]
    iou = box_iou(box, _box(truth[0], truth[1], truth[2], truth[3]), _ZERO)
    objectness = active[a, _OBJECTNESS, y, x]
    delta[a, _OBJECTNESS, y, x] = rules.object_scale * ((iou if rules.rescore else 1) - objectness)
    totals[_IOU] += iou
    totals[_OBJECT] += objectness
    totals[_RECALLED] += iou > 0.5
    return a, y, x


@jit_part
def _teach_classes(raw: Array, delta: Array, label: int, rules: _Rules, shares: Array) -> float:
    """For one slot. Returns the probability that Darknet's statistics count."""
    peak, total = raw.max(), _ZERO
    for c in range(len(raw)):
        shares[c] = np.exp(raw[c] - peak) if rules.softmax else _sigmoid(raw[c])
        total += shares[c]
    divisor, is_first = total if rules.softmax else _ONE, rules.softmax or delta[0] == 0
    for c in range(len(raw)):
        if is_first or c == label:
            delta[c] = rules.class_scale * ((c == label) - shares[c] / divisor)
    return float(shares[label] / divisor) if is_first else 0.0


@jit_sums
def _sum_of_squares(values: Array) -> float:
    total = 0.0
    for i in range(len(values)):
        total += np.float64(values[i] * values[i])
    return total

"""Suppression for a layer that runs alone."""

import numpy as np

from ....maths import suppression
from ....maths.suppression import Rules
from ....runtime.compilation import jit
from ....runtime.device import Array
from ...buffers import Offsets, round_up
from ...detection import Predictions
from ...views import View
from .. import calls, detection
from ..boxes import BLOCK, admit, box_at, tightened
from ..program import ProgramBuilder


@suppression.nms.on("cpu")
def nms(
    boxes: Array, threshold: float, eta: float = 1.0, pixels: bool = False, most: int = -1
) -> Array:
    most = len(boxes) if most < 0 else min(most, len(boxes))
    survivors = np.empty(most, np.int64)
    kept = np.empty(4 * round_up(most, BLOCK), np.float32)
    corners = np.ascontiguousarray(boxes, np.float32)
    count = _suppress(
        corners, np.float32(threshold), np.float32(eta), np.float32(pixels), kept, survivors
    )
    return survivors[:count]


@jit
def _suppress(
    boxes: Array,
    threshold: np.float32,
    eta: np.float32,
    pixel: np.float32,
    kept: Array,
    survivors: Array,
) -> int:
    count = 0
    for i in range(len(boxes)):
        if count == len(survivors):
            break
        if admit(box_at(boxes, i), kept, count, threshold, pixel):
            survivors[count] = i
            count += 1
            threshold = tightened(threshold, eta)
    return count


@suppression.detect.on("cpu")
def detect(offsets: Array, scores: Array, priors: Array, variances: Array, rules: Rules) -> Array:
    images, count, classes = scores.shape
    rows, found = detection.room_for(images, count, classes, rules)
    arrays = map(np.ascontiguousarray, (offsets, scores, priors, variances))
    calls.run(_detect, rules, rows, found, *arrays)
    return detection.filled(rows, found)


def _detect(builder: ProgramBuilder, rules: Rules, rows: View, found: View, *views: View) -> None:
    given = Predictions.given([view.at for view in views], *(view.shape for view in views[:3]))
    detection.detect(builder, given, rules, rows.shape, rows.at, Offsets(found.at.buffer))

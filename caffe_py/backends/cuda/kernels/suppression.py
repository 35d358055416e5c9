"""Suppression for a layer that runs alone, with the kernels of fused programs."""

import numpy as np

from ....maths import suppression
from ....maths.suppression import Rules
from ....runtime.device import Array, array_module
from ...buffers import Buffer, Offsets, Pointer
from ...detection import COLUMNS, Predictions
from .. import detection
from ..detection import Nms, Suppression
from ..jobs import THREADS
from ..program import Program, ProgramBuilder


@suppression.nms.on("cuda")
def nms(
    boxes: Array, threshold: float, eta: float = 1.0, pixels: bool = False, most: int = -1
) -> Array:
    xp, count, builder = array_module(boxes), len(boxes), ProgramBuilder()
    survives = xp.zeros(count, np.int32)
    if count:
        how = Suppression(threshold, eta, pixels, count if most < 0 else min(most, count))
        corners, marks = Pointer(builder.external()), Offsets(builder.external())
        job = Nms(corners, count, how, Pointer(Buffer(count)), marks)
        builder.add(detection.MODULE.in_blocks("nms", job, 1, THREADS))
        Program(builder).run_once(xp.ascontiguousarray(boxes, np.float32), survives)
    survivors: Array = xp.flatnonzero(survives)
    return survivors


@suppression.detect.on("cuda")
def detect(offsets: Array, scores: Array, priors: Array, variances: Array, rules: Rules) -> Array:
    xp, (images, count, classes), builder = array_module(scores), scores.shape, ProgramBuilder()
    room = detection.rows_per_image(count, classes, rules) if scores.size else 0
    rows: Array = xp.empty((images * room, COLUMNS), np.float32)
    if not rows.size:
        return rows
    arrays = [xp.ascontiguousarray(a) for a in (offsets, scores, priors, variances, rows)]
    *pointers, target = (Pointer(builder.external()) for _ in arrays)
    given = Predictions.given(pointers, offsets.shape, scores.shape, priors.shape)
    detection.detect(builder, given, rules, target)
    Program(builder).run_once(*arrays)
    return rows[rows[:, 1] >= 0]

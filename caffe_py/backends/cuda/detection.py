"""SSD's detections without a wait: each image gets room for as many rows as it can have."""

from typing import NamedTuple

import numpy as np

from ...maths.suppression import Rules
from ..buffers import Buffer, Offsets, Pointer
from ..detection import Predictions
from .jobs import THREADS, Module
from .program import ProgramBuilder

_KEY, _BOX, _FOUND = 2, 4, 5
"""The sizes of the kernels' types, in values."""


class Suppression(NamedTuple):
    threshold: float
    eta: float
    pixel: float
    most: int


class Nms(NamedTuple):
    boxes: Pointer
    count: int  # type: ignore[assignment]
    suppression: Suppression
    worst: Pointer
    survives: Offsets


class Detection(NamedTuple):
    predictions: Predictions
    rules: Rules
    candidates: int
    """Of a class, at most."""
    suppression: Suppression
    spare: Pointer
    keys: Pointer
    boxes: Pointer
    worst: Pointer
    found: Pointer
    room: int
    rows: Pointer


MODULE = Module("detection", Nms, Detection)


def _at_most(count: int, limit: int) -> int:
    return count if limit < 0 else max(min(count, limit), 1)


def rows_per_image(priors: int, classes: int, rules: Rules) -> int:
    return _at_most(classes * _at_most(priors, rules.top_k), rules.keep_top_k)


def detect(builder: ProgramBuilder, given: Predictions, rules: Rules, rows: Pointer) -> None:
    """Fill `rows_per_image` rows for each image. Unused ones have the label -1."""
    candidates, sets = _at_most(given.count, rules.top_k), given.images * given.classes
    most = _at_most(candidates, rules.keep_top_k)
    if 0 in (rules.top_k, rules.keep_top_k):
        rules = rules._replace(confidence_threshold=np.float32(np.inf))
    job = Detection(
        predictions=given,
        rules=rules,
        candidates=candidates,
        suppression=Suppression(
            float(rules.nms_threshold), float(rules.eta), float(rules.pixel), most
        ),
        spare=Pointer(Buffer(sets * given.count * _KEY)),
        keys=Pointer(Buffer(sets * candidates * _KEY)),
        boxes=Pointer(Buffer(sets * candidates * _BOX)),
        worst=Pointer(Buffer(sets * candidates)),
        found=Pointer(Buffer(sets * most * _FOUND)),
        room=rows_per_image(given.count, given.classes, rules),
        rows=rows,
    )
    builder.add(MODULE.in_blocks("detect_in_class", job, sets, THREADS))
    builder.add(MODULE.in_blocks("list_detections", job, given.images, THREADS))

"""Greedy non-maximum suppression, with a block of threads for each set of boxes."""

import numpy as np

from ...runtime.device import Array, array_module
from .launch import BLOCK, launch


def nms(
    boxes: Array, threshold: float, eta: float = 1.0, pixels: bool = False, most: int = -1
) -> Array:
    xp = array_module(boxes)
    corners, sizes = boxes.astype(np.float32)[None], xp.full(1, len(boxes), np.int64)
    survivors: Array = xp.flatnonzero(suppress(corners, sizes, threshold, eta, pixels, most))
    return survivors


def suppress(
    boxes: Array, sizes: Array, threshold: float, eta: float, pixels: bool, most: int
) -> Array:
    """`nms` of the first `sizes[s]` boxes of each set in `boxes` (S, N, 4), as a mask (S, N)."""
    xp, (sets, room, _) = array_module(boxes), boxes.shape
    survives: Array = xp.zeros((sets, room), np.bool_)
    rules = float(threshold), float(eta), float(pixels), room if most < 0 else most
    arguments = (sets, room, boxes, sizes, *rules, xp.empty((sets, room), np.int32), survives)
    launch("nms.suppress", np.float32, sets * BLOCK, *arguments)
    return survives

"""Matching boxes to truths, and mining hard examples."""

import numpy as np

from ...runtime.device import Array, array_module
from .launch import BLOCK, launch

_PAST_FLOAT32 = 1e39


def match(
    boxes: Array, ignored: Array, truths: Array, starts: Array, threshold: float
) -> tuple[Array, Array]:
    xp, shape = array_module(boxes), (len(starts) - 1, boxes.shape[1])
    matches, overlaps = xp.empty(shape, np.int32), xp.empty(shape, np.float32)
    candidates = boxes.astype(np.float32), len(boxes), ignored, len(ignored)
    targets = truths.astype(np.float32), starts.astype(np.int64), float(threshold)
    scratch = xp.empty(len(truths), np.int64), xp.empty(len(truths), np.float32)
    arguments = (*shape, *candidates, *targets, *scratch, matches, overlaps)
    launch("multibox.match", np.float32, shape[0] * BLOCK, *arguments)
    return matches, overlaps


def hardest(losses: Array, eligible: Array, quotas: Array) -> Array:
    xp = array_module(losses)
    # CuPy's sorts are stable. The cap keeps a loss of -inf ahead of what is not eligible.
    keys = xp.minimum(-losses.astype(np.float32).astype(np.float64), _PAST_FLOAT32)
    order = xp.argsort(xp.where(eligible, keys, np.inf), axis=1)
    picked: Array = eligible & (xp.argsort(order, axis=1) < quotas[:, None])
    return picked

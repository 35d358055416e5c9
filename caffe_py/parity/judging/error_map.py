"""Sums up where a failing layer's errors are, small enough to keep for every layer."""

import math

import numpy as np

from ...runtime.device import Array
from ..result import ErrorMap

_MOST_CELLS = 96
_EDGES = np.linspace(-8, 1, 37)


def error_map(ours: Array, reference: Array) -> ErrorMap | None:
    if ours.size != reference.size or ours.size == 0:
        return None
    reference = reference.reshape(ours.shape).astype(np.float32)
    peak = np.abs(reference[np.isfinite(reference)]).max(initial=0) or 1.0
    errors = np.abs(ours - reference) / peak
    errors[np.isinf(errors)] = np.nan
    logarithms = np.log10(errors[~np.isnan(errors)]).clip(_EDGES[0], _EDGES[-1])
    counts = np.histogram(logarithms, len(_EDGES) - 1, (_EDGES[0], _EDGES[-1]))[0]
    if ours.ndim == 4 and min(ours.shape[2:]) > 1:
        heat, axes = errors.max((0, 1)), "by height and width, over all channels"
    else:
        width = math.isqrt(errors.size - 1) + 1
        heat = np.pad(errors.reshape(-1), (0, -errors.size % width)).reshape(-1, width)
        axes = f"in storage order, {width} values a row"
    for axis, size in enumerate(heat.shape):
        heat = np.maximum.reduceat(heat, np.arange(0, size, -(-size // _MOST_CELLS)), axis)
    return ErrorMap(heat, axes, counts, _EDGES)

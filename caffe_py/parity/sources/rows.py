"""Caffe's rows of detections, from the forms in which other runtimes give them."""

import math

import numpy as np

from ...runtime.device import Array

COLUMNS = 7
"""image, label, score, xmin, ymin, xmax, ymax"""

_WITHOUT_IMAGE = COLUMNS - 1
_END = (-1, 0, 0, 0, 0, 0, 0)
"""OpenVINO's, at which its users stop reading."""


def detection_rows(array: Array) -> Array | None:
    """The boxes as (count, 7) in float64, or None if the array does not hold rows of boxes.

    A row is left out only if it has neither a score nor a corner, so no box is ever hidden.
    """
    if array.size == 0:
        return np.zeros((0, COLUMNS))
    width = _width(array)
    if width is None:
        return None
    is_table = array.ndim > 1 and array.shape[-1] == width
    lists = math.prod(array.shape[:-2]) if is_table else 1
    rows = array.reshape(lists, -1, width).astype(np.float64)
    if width == _WITHOUT_IMAGE:  # ncnn, which runs one image at a time
        rows = np.insert(rows, 0, np.arange(lists)[:, np.newaxis], axis=2)
    past_end = np.logical_or.accumulate((rows == _END).all(2), axis=1)
    rows[past_end, 0] = -1  # a box there reaches no user, so it must match none of Caffe's
    return np.asarray(rows[~_is_padding(rows)])


def _width(array: Array) -> int | None:
    """Flat rows show their width by the columns before the score, which hold whole numbers."""
    stated = array.shape[-1] if array.ndim > 1 else None
    if stated == COLUMNS:
        return COLUMNS
    for width in (_WITHOUT_IMAGE,) if stated == _WITHOUT_IMAGE else (COLUMNS, _WITHOUT_IMAGE):
        if array.size % width == 0:
            indices = np.nan_to_num(array.reshape(-1, width)[:, :-5])
            if (indices == indices.round()).all():
                return width
    return None


def _is_padding(rows: Array) -> Array:
    """Caffe fills an empty batch with -1. The others fill with zeros, TensorRT under label -1."""
    label, values = rows[..., 1], rows[..., 2:]
    minus_ones = (label == -1) & (values == -1).all(-1)
    zeros = ((label == 0) | (label == -1)) & (values == 0).all(-1)
    return np.asarray(minus_ones | zeros)

"""The region layer's truth bottom, checked and taken apart on the host."""

import math
from typing import NamedTuple

import numpy as np

from caffe_py.errors import DataError
from caffe_py.proto.caffe_pb2 import RegionParameter
from caffe_py.runtime.device import Array

_NO_BOX = 100_000
"""With a tree, a centre beyond this marks an image that has a class but no box."""


class Truths(NamedTuple):
    rows: Array
    """(N, T, coords + 1), of which those that are no boxes hold zeros."""
    is_box: Array
    """(N, T)."""
    labels: Array
    """(N, T): each box's class in the net."""
    image_labels: dict[int, int]
    """The class of each image that has nothing else."""


def read_truths(blob: Array, param: RegionParameter, class_map: Array | None) -> Truths:
    """A row is centre x, centre y, width, height, mask, class. A zero centre x ends an image's."""
    length = param.coords + 1
    rows = blob.reshape(len(blob), math.prod(blob.shape[1:]) // length, length)
    given = np.logical_and.accumulate(rows[..., 0] != 0, axis=1)
    used = int(given.sum(axis=1).max(initial=0))
    rows, given = rows[:, :used], given[:, :used]
    centres, sizes, labels = rows[..., :2], rows[..., 2:4], rows[..., -1]

    is_label = given & (centres > _NO_BOX).all(axis=2) & bool(param.tree)
    is_box = given & ~is_label.any(axis=1, keepdims=True)
    is_usable = ((centres >= 0) & (centres <= 1) & (sizes > 0) & np.isfinite(sizes)).all(axis=2)
    _refuse(rows, is_box & ~is_usable, "a centre from 0 to 1 and a positive size")
    box_classes = param.classes if class_map is None else len(class_map)
    for counted, classes in ((is_box, box_classes), (is_label, param.classes)):
        is_known = (labels >= 0) & (labels < classes)
        _refuse(rows, counted & ~is_known, f"a class from 0 to {classes - 1}")

    box_labels = np.where(is_box, labels, 0).astype(np.int64)
    if class_map is not None:
        box_labels[is_box] = class_map[box_labels[is_box]]
    image_labels = {
        int(image): int(labels[image, is_label[image].argmax()])
        for image in np.flatnonzero(is_label.any(axis=1))
    }
    return Truths(np.where(is_box[..., None], rows, 0), is_box, box_labels, image_labels)


def _refuse(rows: Array, is_wrong: Array, expected: str) -> None:
    if is_wrong.any():
        image, row = np.argwhere(is_wrong)[0]
        raise DataError(
            f"Truth {row} of image {image} must have {expected}, but it is {rows[image, row]}. "
            "A row is centre x, centre y, width, height, class."
        )

"""Checking and reading the bottoms that SSD's layers have in common."""

from typing import NamedTuple

import numpy as np

from caffe_py.blob import Blob
from caffe_py.errors import DataError, ModelError, ShapeError
from caffe_py.runtime.device import Array


def class_count(num_classes: int) -> int:
    if not num_classes:
        raise ModelError("num_classes must be given, and counts the background too.")
    return num_classes


def signed(label: int) -> int:
    """An unsigned field as Caffe reads it: 4294967295 is -1, for no background."""
    return label - (1 << 32) if label >= 1 << 31 else label


class Truths(NamedTuple):
    """A batch's true boxes, an entry each."""

    images: Array
    labels: Array
    boxes: Array
    difficult: Array

    def select(self, which: Array) -> "Truths":
        return Truths(*(column[which] for column in self))


def check_rows(blob: Blob, role: str, columns: int) -> None:
    images, channels, _, width = blob.nchw
    if (images, channels, width) != (1, 1, columns):
        raise ShapeError(f"Expected {role} of shape (1, 1, rows, {columns}), not {blob.shape}.")


def read_truths(blob: Blob, background: int, classes: int | None, images: int | None) -> Truths:
    """From rows of (image, label, instance, xmin, ymin, xmax, ymax, difficult), on the host.

    Rows of image -1 are padding. Labels and images must be below the counts that are given.
    """
    rows = blob.host_array().reshape(-1, 8)
    rows = rows[rows[:, 0] != -1]
    labels = indices(rows[:, 1], "label", classes)
    if (labels == background).any():
        raise DataError(
            f"A true box has the label {background}, which is background_label_id. "
            "Check the label map that the data was made with."
        )
    return Truths(indices(rows[:, 0], "image", images), labels, rows[:, 3:7], rows[:, 7] != 0)


def indices(values: Array, role: str, count: int | None) -> Array:
    """Floats as indices, which must be below `count` if that is known."""
    most = np.iinfo(np.int32).max if count is None else count
    wrong = values[~((values >= 0) & (values < most))]
    if len(wrong):
        advice = " Check num_classes and the label map." if role == "label" else ""
        raise DataError(
            f"A box has the {role} {wrong[0]:g}, but {role}s go from 0 to {most - 1}.{advice}"
        )
    return values.astype(np.int64)

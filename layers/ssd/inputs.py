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


def count_priors(priors: Blob, needs_variances: bool = True) -> int:
    """How many boxes PriorBox's (1, 2, 4·P) holds."""
    images, channels, length, width = priors.nchw
    if images < 1 or channels < 1 + needs_variances or width != 1 or length % 4 or not length:
        raise ShapeError(
            f"The third bottom should be priors of shape (1, 2, 4·count), but is {priors.shape}. "
            "PriorBox tops are joined on axis 2."
        )
    return length // 4


def check_predictions(blob: Blob, role: str, images: int, priors: int, each: int) -> None:
    """`blob` must hold `each` values for each prior of each image."""
    if blob.shape[:1] != (images,):
        raise ShapeError(f"Expected {role} for {images} images, but found the shape {blob.shape}.")
    if blob.count != images * priors * each:
        found = blob.count // max(images, 1)
        raise ShapeError(
            f"{priors:,} priors need {priors * each:,} {role} an image ({each} each), "
            f"but the shape {blob.shape} has {found:,}. {_likely_cause(role, found, priors, each)}"
        )


def _likely_cause(role: str, found: int, priors: int, each: int) -> str:
    if role == "scores" and found % priors == 0:
        return f"That fits num_classes: {found // priors}, which counts the background too."
    if found == 2 * priors * each:
        return (
            "That is twice as many, as in TextBoxes' files: that fork's PriorBox gives every prior "
            "a copy half a cell lower, and caffe-py runs SSD's."
        )
    forks = (
        " If the file is FaceBoxes', its PriorBox packs more priors into a cell than SSD's does, "
        "and caffe-py runs SSD's."
    )
    return (
        "Check each PriorBox's sizes, aspect_ratio and flip against its convolutions' num_output, "
        f"and share_location.{forks if found > priors * each else ''}"
    )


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

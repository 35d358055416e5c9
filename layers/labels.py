"""Class labels, lined up with scores of shape (outer, classes, inner)."""

from typing import NamedTuple

from caffe_py.blob import Blob
from caffe_py.errors import ShapeError
from caffe_py.proto.caffe_pb2 import AccuracyParameter, LossParameter
from caffe_py.runtime.device import Array, array_module

from .support import as_indices

View = tuple[int, int, int]


def require_label_count(scores: Blob, view: View, labels: Blob) -> None:
    outer, classes, inner = view
    if labels.count != outer * inner:
        raise ShapeError(
            f"Scores of shape {scores.shape} over {classes} classes need {outer * inner:,} labels, "
            f"but the labels have the shape {labels.shape}."
        )


def not_ignored(labels: Array, param: AccuracyParameter | LossParameter | None) -> Array:
    xp = array_module(labels)
    if param is None or not param.HasField("ignore_label"):
        counted: Array = xp.ones(labels.shape, bool)
    else:
        counted = xp.trunc(labels) != param.ignore_label
    return counted


class Labels(NamedTuple):
    """Both arrays are (outer, 1, inner). An ignored label has the class 0."""

    classes: Array
    counted: Array

    @property
    def own_scores(self) -> tuple[Array, Array, Array]:
        """An index into the scores that picks each label's own."""
        xp, (outer, _, inner) = array_module(self.classes), self.classes.shape
        return xp.arange(outer)[:, None, None], self.classes, xp.arange(inner)


def read_labels(
    blob: Blob, view: View, param: AccuracyParameter | LossParameter | None = None
) -> Labels:
    """Checked labels, without those that equal `param.ignore_label`."""
    outer, classes, inner = view
    values = blob.array.reshape(outer, 1, inner)
    counted = not_ignored(values, param)
    if param is not None and param.HasField("ignore_label"):
        values = array_module(values).where(counted, values, 0)
    return Labels(as_indices(values, classes, "label"), counted)

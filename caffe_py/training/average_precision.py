"""Detection mAP, in the SSD fork's three versions."""

from collections.abc import Callable

import numpy as np

from ..runtime.device import Array


def _integral(precision: Array, recall: Array) -> float:
    """The area under the curve as it is."""
    return float(precision @ np.diff(recall, prepend=0))


def _max_integral(precision: Array, recall: Array) -> float:
    """VOC2012 and ILSVRC: the area under the best precision at this recall or more."""
    return _integral(np.maximum.accumulate(precision[::-1])[::-1], recall)


def _eleven_point(precision: Array, recall: Array) -> float:
    """VOC2007: the mean of that best precision at the recalls 0, 0.1, ... 1."""
    # Caffe's recall is float32 and its levels float64, so 7 of 10 misses the level 0.7.
    rounded = recall.astype(np.float32).astype(np.float64)
    return sum(float(precision[rounded >= level / 10].max(initial=0)) for level in range(11)) / 11


AP_VERSIONS: dict[str, Callable[[Array, Array], float]] = {
    "Integral": _integral,
    "MaxIntegral": _max_integral,
    "11point": _eleven_point,
}


def average_precision(scores: Array, is_true: Array, objects: int, version: str) -> float:
    """One class's AP, from each detection's score and verdict and the number of true objects."""
    if objects == 0:
        return 0.0
    found = np.cumsum(is_true[np.argsort(-scores, kind="stable")])
    return AP_VERSIONS[version](found / np.arange(1, len(found) + 1), found / objects)


def class_precisions(rows: Array, version: str) -> dict[int, float]:
    """Each class's AP from DetectionEvaluate's rows, of any number of batches.

    A row is (-1, label, objects, ., .), or (image, label, score, is true, is false). A detection
    that is neither true nor false matched a difficult object, and does not count.
    """
    is_count = rows[:, 0] == -1
    counts, detections = rows[is_count], rows[~is_count & rows[:, 3:].any(axis=1)]
    precisions = {}
    for label in np.unique(counts[:, 1]):
        objects = int(counts[counts[:, 1] == label, 2].sum(dtype=np.float64))
        _, _, scores, is_true, _ = detections[detections[:, 1] == label].T
        precisions[int(label)] = average_precision(scores, is_true != 0, objects, version)
    return precisions

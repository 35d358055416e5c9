"""Judges one output against one of the reference's entries, in the way that suits its layer."""

from dataclasses import dataclass, field

import numpy as np

from ..blob import Blob
from ..device import Array
from ..net.node import Node
from .arrays import Stored
from .detections import compare_detections, drift
from .metrics import Metrics, measure
from .result import Boxes

SAFETY = 2.5
"""How many times the effect of one draw of rounding noise a sound port may show."""

_ROI_COLUMNS = 5


@dataclass
class Comparison:
    metrics: Metrics
    tolerance: float
    notes: list[str] = field(default_factory=list)
    boxes: Boxes | None = None

    @property
    def passed(self) -> bool:
        return self.metrics.needed_tolerance <= self.tolerance


def compare(
    node: Node, bottoms: list[Blob], ours: Array, stored: Stored, tolerance: float
) -> Comparison:
    if node.type == "DetectionOutput":
        metrics, notes, boxes = compare_detections(node, bottoms, ours, stored, tolerance)
        return Comparison(metrics, tolerance, notes, boxes)
    found = Comparison(measure(ours, *stored), tolerance)
    is_rois = node.type == "Proposal" and ours.shape[1:] == (_ROI_COLUMNS,)
    if is_rois and not found.passed and not found.metrics.problem:
        rois = _sorted_rows(ours), _sorted_rows(stored.array.reshape(ours.shape))
        note = "the same RoIs in another order"
        unordered = Comparison(measure(*rois, stored.precision), tolerance, [note])
        return unordered if unordered.passed else found
    return found


def _sorted_rows(rows: Array) -> Array:
    return np.asarray(rows[np.argsort(rows @ np.pi ** np.arange(rows.shape[1]))])


def sensitivity(node: Node, output: Array, noisy: Array, tolerance: float) -> float:
    """How far noise moved an output, on the scale of a tolerance."""
    if node.type == "DetectionOutput":
        return drift(output, noisy, reach=20 * tolerance)
    metrics = measure(noisy, output)
    return 0.0 if metrics.problem else metrics.relative_error

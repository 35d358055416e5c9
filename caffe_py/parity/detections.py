"""Compares detections as sets, allowing for boxes that rounding moves across a limit."""

import math
from collections import Counter
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..blob import Blob
from ..boxes import iou, sizes
from ..device import Array
from ..net.node import Node
from ..proto.caffe_pb2 import LayerParameter
from .arrays import Stored
from .graph import to_blob
from .group import variant
from .metrics import Metrics, measure
from .result import Boxes

COLUMNS = 7
_SAME_BOX = 0.05
"""Rows nearer than this are reported as one box with an error, rather than as two boxes."""


def real_rows(array: Array) -> Array:
    """Without Caffe's rows of -1 for an empty batch, and OpenCV's padding of zeros."""
    rows = array.reshape(-1, COLUMNS).astype(np.float64)
    return np.asarray(rows[(rows[:, 1:] != -1).any(1) & rows.any(1)])


def _distances(row: Array, others: Array) -> Array:
    """The largest difference in score or corners. Corners beyond 1 are compared relatively."""
    corners = np.abs(others[:, 3:] - row[3:]).max(1) / max(1.0, np.abs(row[3:]).max())
    return np.asarray(np.maximum(np.abs(others[:, 2] - row[2]), corners))


def _classes(rows: Array) -> dict[tuple[float, float], Array]:
    members: dict[tuple[float, float], list[int]] = {}
    for index, (image, label) in enumerate(rows[:, :2].tolist()):
        members.setdefault((image, label), []).append(index)
    return {key: np.array(indices) for key, indices in members.items()}


def _pair(ours: Array, theirs: Array, reach: float, partners: Array | None = None) -> Array:
    """For each of our rows, the nearest free one of its image and label within reach, or -1."""
    partners = np.full(len(ours), -1) if partners is None else partners.copy()
    free = np.ones(len(theirs), bool)
    free[partners[partners >= 0]] = False
    classes = _classes(theirs)
    for index in np.flatnonzero(partners < 0):
        rivals = classes.get((ours[index, 0], ours[index, 1]), np.zeros(0, int))
        if len(rivals := rivals[free[rivals]]):
            distances = _distances(ours[index], theirs[rivals])
            if distances.min() <= reach:
                partners[index] = rivals[distances.argmin()]
                free[partners[index]] = False
    return partners


def drift(first: Array, second: Array, reach: float) -> float:
    """The largest distance between rows that are the same box in two outputs."""
    ours, theirs = real_rows(first), real_rows(second)
    pairs = enumerate(_pair(ours, theirs, reach))
    return max((float(_distances(ours[i], theirs[[j]])[0]) for i, j in pairs if j >= 0), default=0)


def compare_detections(
    node: Node, bottoms: list[Blob], output: Array, stored: Stored, tolerance: float
) -> tuple[Metrics, list[str], Boxes | None]:
    if stored.array.size % COLUMNS:
        problem = f"the reference has the shape {stored.array.shape}, not rows of {COLUMNS}"
        return Metrics(math.inf, problem=problem), [], None
    ours, theirs = real_rows(output), real_rows(stored.array)
    if np.isnan(theirs).any() or np.isnan(ours).any():
        side = "the reference" if np.isnan(theirs).any() else "caffe-py"
        return Metrics(math.inf, problem=f"{side} has NaN values"), [], None
    ours, theirs = np.nan_to_num(ours), np.nan_to_num(theirs)
    printed = float(stored.precision.around(np.ones(())))
    partners = _pair(ours, theirs, tolerance + printed)
    judge = _Judge(node, bottoms, (ours, theirs), partners, tolerance + printed)
    reasons = judge.explain()
    notes = [
        f"{count} box{'es' * (count > 1)} on one side only, explained by {reason}"
        for reason, count in Counter(reasons.values()).items()
    ]
    kept = [
        [i for i in range(len(rows)) if (side, i) not in reasons]
        for side, rows in enumerate(judge.sides)
    ]
    loose = _pair(ours[kept[0]], theirs[kept[1]], tolerance + printed)
    loose = _pair(ours[kept[0]], theirs[kept[1]], max(_SAME_BOX, 2 * tolerance), loose)
    mine, yours = np.array(kept[0], int)[loose >= 0], np.array(kept[1], int)[loose[loose >= 0]]
    metrics = _paired_metrics(ours[mine], theirs[yours], yours, printed)
    extra, missing = len(kept[0]) - len(mine), len(kept[1]) - len(yours)
    if extra or missing:
        problem = f"of {len(theirs)} boxes in the reference, {missing} are not among caffe-py's "
        problem += f"{len(ours)}, which has {extra} of its own"
        metrics = replace(metrics, needed_tolerance=math.inf, problem=problem)
    return metrics, notes, Boxes(ours, theirs, *judge.alone)


def _paired_metrics(ours: Array, theirs: Array, rows: Array, printed: float) -> Metrics:
    metrics = measure(ours[:, 2:], theirs[:, 2:])
    if metrics.worst_index is None:
        return metrics
    error = max(float(_distances(a, b[np.newaxis])[0]) for a, b in zip(ours, theirs, strict=True))
    row, column = metrics.worst_index
    return replace(
        metrics,
        needed_tolerance=max(error - printed, 0),
        relative_error=error,
        worst_index=(0, 0, int(rows[row]), column + 2),
    )


class _Judge:
    """Finds a reason for each box that only one side has. Side 0 is ours."""

    def __init__(
        self,
        node: Node,
        bottoms: list[Blob],
        sides: tuple[Array, Array],
        partners: Array,
        margin: float,
    ) -> None:
        self._node, self._bottoms, self.sides, self._margin = node, bottoms, sides, margin
        self._param = node.layer.layer_param.detection_output_param
        self.alone = (partners < 0, ~np.isin(np.arange(len(sides[1])), partners))
        self._classes = [_classes(rows) for rows in sides]
        gaps = sides[0][partners >= 0, 3:] - sides[1][partners[partners >= 0], 3:]
        self._corner_error = min(float(np.abs(gaps).max(initial=0)), margin)
        nms = self._param.nms_param
        self._overlap_limits = [nms.nms_threshold]
        while (
            0 < nms.eta < 1 and self._overlap_limits[-1] > 0.5 and len(self._overlap_limits) < 999
        ):
            self._overlap_limits.append(self._overlap_limits[-1] * nms.eta)

    def explain(self) -> dict[tuple[int, int], str]:
        reasons: dict[tuple[int, int], str] = {}
        lonely = [(side, int(i)) for side in (0, 1) for i in np.flatnonzero(self.alone[side])]
        for side, index in sorted(lonely, key=lambda place: -self.sides[place[0]][place[1], 2]):
            reason = self._score_limit(side, index) or self._overlap(side, index, reasons)
            if reason and self._is_real(side, index):
                reasons[side, index] = reason
        return reasons

    def _score_limit(self, side: int, index: int) -> str | None:
        param, (image, label, score) = self._param, self.sides[side][index, :3]
        if abs(score - param.confidence_threshold) <= self._margin:
            return "rounding at the score limit"
        others = self.sides[1 - side]
        scores = others[others[:, 0] == image, 2]
        if 0 < param.keep_top_k == len(scores) and score <= scores.min() + self._margin:
            return "the cut at keep_top_k"
        top_k, all_scores = param.nms_param.top_k, self._scores
        if self._is_in_range(image, label) and 0 < top_k < all_scores.shape[1]:
            ranked = -np.sort(-all_scores[int(image), :, int(label)])
            if np.abs(ranked[top_k - 1 : top_k + 1] - score).max() <= self._margin:
                return "rounding at top_k"
        return None

    def _overlap(self, side: int, index: int, reasons: dict[tuple[int, int], str]) -> str | None:
        row, others = self.sides[side][index], self.sides[1 - side]
        rivals = self._classes[1 - side].get((row[0], row[1]), np.zeros(0, int))
        rivals = rivals[others[rivals, 2] >= row[2] - self._margin]
        overlaps = iou(row[np.newaxis, 3:], others[rivals, 3:])
        narrowest = max(float(sizes(row[3:]).min()), 1e-3)
        slack = max(self._margin, 4 * self._corner_error / narrowest)
        if (np.abs(overlaps[:, np.newaxis] - self._overlap_limits) <= slack).any():
            return "rounding at the overlap limit"
        for rival in rivals[overlaps > self._overlap_limits[-1]].tolist():
            if (1 - side, rival) in reasons:
                return "overlap with such a box"
            is_tie = self.alone[1 - side][rival] and others[rival, 2] <= row[2] + self._margin
            if is_tie and self._is_real(1 - side, rival):
                return "a tie between overlapping boxes"
        return None

    @cached_property
    def _scores(self) -> Array:
        """(image, prior, label)"""
        scores = self._bottoms[1].host_array()
        return scores.reshape(len(scores), -1, self._param.num_classes)

    def _is_in_range(self, image: float, label: float) -> bool:
        return bool(0 <= image < self._scores.shape[0] and 0 <= label < self._scores.shape[2])

    def _is_real(self, side: int, index: int) -> bool:
        """Whether some prior decodes to this box and score."""
        return side == 0 or bool(self._decodable[index])

    @cached_property
    def _decodable(self) -> Array:
        lonely = self.sides[1][self.alone[1]]
        floor = float(lonely[:, 2].min()) - 2 * self._margin - 1e-6
        scores = np.full_like(self._scores, floor - 1)
        for image, label, score in lonely[:, :3].tolist():
            if self._is_in_range(image, label):
                column = self._scores[int(image), :, int(label)]
                near = np.abs(column - score) <= self._margin
                scores[int(image), near, int(label)] = column[near]

        def keep_all(layer: LayerParameter) -> None:
            param = layer.detection_output_param
            param.confidence_threshold, param.keep_top_k = floor, -1
            param.nms_param.nms_threshold, param.nms_param.top_k, param.nms_param.eta = 1, -1, 1

        bottoms = list(self._bottoms)
        bottoms[1] = to_blob(scores.reshape(bottoms[1].shape))
        decoded = real_rows(variant(self._node, keep_all)(bottoms)[0].host_array())
        found = np.zeros(len(self.sides[1]), bool)
        found[self.alone[1]] = _pair(lonely, decoded, self._margin) >= 0
        return found

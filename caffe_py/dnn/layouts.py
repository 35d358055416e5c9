"""The array shapes that OpenCV gives a layer's output, where they are not Caffe's."""

import numpy as np

from ..maths import boxes
from ..maths.region import RegionDecoder, decoder_of, region_boxes, to_slots
from ..maths.suppression import nms
from ..net import Node
from ..plan import ops
from ..runtime.device import Array

_REGION_THRESHOLD = 0.001
_REGION_OVERLAP = 0.4


def as_in_opencv(node: Node, index: int = 0) -> Array:
    """A copy of a top. A layer without tops, such as Silence, passes its bottom on."""
    values = np.array((node.top or node.bottom)[index].host_array())
    if values.shape[3:] == (7,) and isinstance(node.operator(), ops.Detect):
        return _padded_detections(values, node)
    if decoder := decoder_of(node.layer):
        return _region_rows(values, decoder)
    return values.reshape(-1, 1) if values.ndim < 2 else values


def _padded_detections(detections: Array, node: Node) -> Array:
    """(1, 1, images * keep_top_k, 7): the detections, then rows of zeros."""
    rows = detections.reshape(-1, 7)
    rows = rows[rows[:, 1] >= 0]  # Caffe marks "nothing found" with rows of -1
    room = node.bottom[0].shape[0] * node.declaration.param.detection_output_param.keep_top_k
    padded = np.zeros((1, 1, max(room, len(rows), 1), 7), np.float32)
    padded[0, 0, : len(rows)] = rows
    return padded


def _region_rows(activated: Array, decoder: RegionDecoder) -> Array:
    """(cells * anchors, 5 + classes), with a leading axis for a batch of several images.

    A row is centre x, centre y, width, height, objectness and the classes' scores. A score is 0
    if it is not above the section's `thresh`, or if its box loses to a better one of that class.
    """
    param = decoder.param
    slots = to_slots(activated, param.num)
    found = region_boxes(slots, decoder.anchors)
    objectness = slots[..., param.coords, None]
    rows = np.concatenate([found, objectness, objectness * slots[..., param.coords + 1 :]], -1)
    rows = rows.transpose(0, 2, 3, 1, 4).reshape(len(rows), -1, rows.shape[-1]).copy()
    threshold = param.thresh if param.HasField("thresh") else _REGION_THRESHOLD
    for image in rows:
        corners = boxes.to_corners(image[:, :4])
        for scores in image[:, 5:].T:
            scores[scores <= threshold] = 0
            if (present := np.flatnonzero(scores)).size:
                ranked = present[np.argsort(-scores[present], kind="stable")]
                scores[np.delete(ranked, nms(corners[ranked], _REGION_OVERLAP))] = 0
    return rows[0] if len(rows) == 1 else rows

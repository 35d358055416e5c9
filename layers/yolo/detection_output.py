"""The YOLOv2 decoder of eric612/MobileNet-YOLO."""

import math

import numpy as np

from caffe_py.errors import ModelError, ShapeError
from caffe_py.layer import Blobs, Detector, between, exactly
from caffe_py.maths import boxes
from caffe_py.maths.region import anchor_sizes, region_boxes, to_slots
from caffe_py.maths.softmax import sigmoid, softmax
from caffe_py.maths.suppression import nms
from caffe_py.registry import register
from caffe_py.runtime.device import Array


@register("YoloDetectionOutput")
class YoloDetectionOutput(Detector):
    """One or two raw maps (N, A·(5 + classes), H, W) to (1, 1, detections, 7).

    A row is [image, class + 1, score, xmin, ymin, xmax, ymax]. Each box has only its likeliest
    class, and NMS runs across classes. If nothing is found, each image gets a row of -1.
    """

    bottom_count = between(1, 2)
    top_count = exactly(1)
    works_in_place = False

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        param = self.param = self.layer_param.yolo_detection_output_param
        if min(param.num_classes, param.num_box) < 1 or not param.biases:
            raise ModelError("It needs num_classes and num_box of at least 1, and biases.")
        self.anchors = anchor_sizes(param.biases[: 2 * param.num_box], param.num_box)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        param = self.param
        expected = (bottom[0].num, param.num_box * (5 + param.num_classes))
        for blob in bottom:
            if blob.ndim != 4 or blob.shape[:2] != expected:
                raise ShapeError(
                    f"{param.num_box} anchors and {param.num_classes} classes need bottoms "
                    f"({expected[0]}, {expected[1]}, H, W), but found {blob.shape}."
                )
        top[0].reshape(1, 1, 1, 7)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        xp = self.xp
        candidates = xp.concatenate([self._candidates(blob.array) for blob in bottom], axis=1)
        candidates[..., 0] = xp.arange(len(candidates))[:, None]
        rows = xp.concatenate([xp.empty((0, 7), self.dtype), *map(self._survivors, candidates)])
        if not len(rows):
            rows = xp.full((len(candidates), 7), -1, self.dtype)
            rows[:, 0] = xp.arange(len(rows))
        top[0].reshape(1, 1, len(rows), 7)
        top[0].array = rows

    def _candidates(self, raw: Array) -> Array:
        """(N, slots, 7), without the image's index."""
        slots = to_slots(raw, self.param.num_box).copy()
        slots[..., :2] = sigmoid(slots[..., :2])
        probabilities = softmax(slots[..., 5:], axis=4)
        rows: Array = self.xp.empty((*slots.shape[:4], 7), self.dtype)
        rows[..., 1] = probabilities.argmax(axis=4) + 1
        rows[..., 2] = probabilities.max(axis=4) * sigmoid(slots[..., 4])
        rows[..., 3:] = boxes.to_corners(region_boxes(slots, self.anchors))
        return rows.reshape(len(rows), math.prod(rows.shape[1:4]), 7)

    def _survivors(self, rows: Array) -> Array:
        rows = rows[rows[:, 2] >= self.param.confidence_threshold]
        rows = rows[self.xp.argsort(-rows[:, 2], kind="stable")]
        # The fork suppresses at an IoU equal to the threshold too.
        threshold = np.nextafter(np.float32(self.param.nms_threshold), np.float32(-1))
        survivors: Array = rows[nms(rows[:, 3:], float(threshold))]
        return survivors

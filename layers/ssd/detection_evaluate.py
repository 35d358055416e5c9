"""Marking detections as right or wrong, for a solver to compute mean average precision from."""

import numpy as np

from caffe_py import boxes
from caffe_py.device import Array
from caffe_py.errors import DataError, ModelError
from caffe_py.layer import Blobs, Layer, exactly
from caffe_py.registry import register

from .inputs import Truths, check_rows, class_count, indices, read_truths, signed
from .originals import has_fixed_scale, read_originals, to_pixels


@register("DetectionEvaluate")
class DetectionEvaluate(Layer):
    """From detections (1, 1, D, 7) and truths (1, 1, T, 8) to (1, 1, rows, 5), on the host.

    First comes (-1, label, number of truths, -1, -1) for each class, then (image, label, score,
    true positive, false positive) for each detection. Best score first, a detection takes the truth
    of its class that it overlaps most, and is right if the IoU is enough and the truth still free.
    """

    bottom_count = exactly(2)
    top_count = exactly(1)
    works_in_place = False

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.param = param = self.layer_param.detection_evaluate_param
        self.classes = class_count(param.num_classes)
        self.background = signed(param.background_label_id)
        if not param.overlap_threshold > 0:
            raise ModelError(f"overlap_threshold must be above 0, not {param.overlap_threshold:g}.")
        self._originals = read_originals(param.name_size_file) if param.name_size_file else []
        self._images_seen = 0

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        check_rows(bottom[0], "detections", 7)
        check_rows(bottom[1], "labels", 8)
        counted_classes = self.classes - (0 <= self.background < self.classes)
        top[0].reshape(1, 1, counted_classes + bottom[0].height, 5)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        truths = read_truths(bottom[1], self.background, classes=None, images=None)
        found = bottom[0].host_array().reshape(-1, 7).astype(np.float32)
        found = found[found[:, 0] != -1]
        images = indices(found[:, 0], "image", None)
        batch_size = 1 + int(max(images.max(initial=-1), truths.images.max(initial=-1)))
        found = found[found[:, 1] != -1]
        found[:, 0], found[:, 1] = np.trunc(found[:, 0]), indices(found[:, 1], "label", None)
        if (found[:, 1] == self.background).any():
            raise DataError(
                f"A detection has the label {self.background}, which is background_label_id here."
            )
        rows = [self._truth_counts(truths)]
        for image in np.unique(found[:, 0]):
            own_truths = truths.select(truths.images == image)
            rows.append(self._judge(found[found[:, 0] == image], own_truths, int(image)))
        self._images_seen += batch_size
        top[0].reshape(1, 1, sum(map(len, rows)), 5)
        top[0].load(np.concatenate(rows))

    def _truth_counts(self, truths: Truths) -> Array:
        counted = truths.labels[self.param.evaluate_difficult_gt | ~truths.difficult]
        rows = np.full((self.classes, 5), -1, np.float32)
        rows[:, 1] = labels = np.arange(self.classes)
        rows[:, 2] = np.bincount(counted[counted < self.classes], minlength=self.classes)
        without_background: Array = rows[labels != self.background]
        return without_background

    def _judge(self, found: Array, truths: Truths, image: int) -> Array:
        """The rows for one image's detections."""
        # Caffe sorts a class by score only if the image has a truth of that class.
        rank = np.where(np.isin(found[:, 1], truths.labels), -found[:, 2], 0)
        found = found[np.lexsort((rank, found[:, 1]))]
        right, excused = np.zeros((2, len(found)), bool)
        if len(truths.labels):
            overlaps = self._overlaps(found[:, 3:], truths.boxes.astype(np.float32), image)
            comparable = (found[:, 1:2] == truths.labels) & ~np.isnan(overlaps)
            overlaps = np.where(comparable, overlaps, -1)
            nearest = overlaps.argmax(axis=1)
            hits = overlaps.max(axis=1) >= self.param.overlap_threshold
            excused = hits & truths.difficult[nearest] & (not self.param.evaluate_difficult_gt)
            claims = np.flatnonzero(hits & ~excused)
            right[claims[np.unique(nearest[claims], return_index=True)[1]]] = True
        return np.column_stack([found[:, :3], right, ~right & ~excused])

    @np.errstate(all="ignore")
    def _overlaps(self, found: Array, true: Array, image: int) -> Array:
        if not self._originals:
            return boxes.pairwise_iou(found, true)
        original = self._originals[(self._images_seen + image) % len(self._originals)]
        resize = self.param.resize_param
        found, true = to_pixels(found, original, resize)[:, None], to_pixels(true, original, resize)
        # Caffe's rules: boxes that are apart share one pixel, and under a fixed scale only the
        # intersection counts its last row and column.
        common = boxes.intersections(found, true)
        apart = (found[..., :2] > true[:, 2:]) | (true[:, :2] > found[..., 2:])
        shared = np.where(apart.any(axis=-1), 1, boxes.areas(common, pixels=True))
        first, second = (
            boxes.areas(side, not has_fixed_scale(resize)) * (boxes.sizes(side) >= 0).all(axis=-1)
            for side in (found, true)
        )
        ratios: Array = shared / (first + second - shared)
        return ratios

    def allows_force_backward(self, bottom_index: int) -> bool:
        return False

"""What the layers that pool regions of interest have in common."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from caffe_py.errors import DataError, ModelError
from caffe_py.layer import Blobs, Layer, exactly
from caffe_py.plan import ops
from caffe_py.runtime.device import Array

from ..support import fit

Span: TypeAlias = tuple[Array, Array]
"""Where each RoI starts and ends along one axis, in cells."""

_FARTHEST = 1e9
"""Corners are held within this many cells, so that sizes and sample counts cannot overflow."""


class RoILayer(Layer):
    """Features (N, C, H, W) and RoIs (R, 5) to (R, channels, bins down, bins across).

    A RoI is [image, x1, y1, x2, y2] in pixels. One with a corner that is not finite gives NaN,
    and no gradient.
    """

    bottom_count = exactly(2)
    top_count = exactly(1)
    works_in_place = False

    def configure(self, op: ops.OverRoIs) -> None:
        self.op, self.bins, self.spatial_scale = op, op.bins, op.spatial_scale
        if min(op.bins) < 1:
            raise ModelError(
                f"The pooled size must be given and positive, not {op.bins[0]} x {op.bins[1]}."
            )
        if not 0 < op.spatial_scale < math.inf:
            raise ModelError(f"spatial_scale must be positive and finite, not {op.spatial_scale}.")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        fit(top, self.op, bottom)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        xp, features = self.xp, bottom[0].array
        rois = bottom[1].array.reshape(bottom[1].shape[0], math.prod(bottom[1].shape[1:]))
        images = rois[:, 0] if rois.shape[1] == 5 else xp.zeros(len(rois))
        known = (images >= 0) & (images < len(features))
        if not known.all():
            row = int(known.argmin())
            raise DataError(
                f"RoI {row} is for image {float(images[row]):g}, but the batch has "
                f"{len(features)} image(s). A RoI is [image, x1, y1, x2, y2]."
            )
        finite = xp.isfinite(rois).all(axis=1)
        self.images = xp.where(finite, images, -1).astype(xp.int32)
        with np.errstate(over="ignore"):
            corners = self.scaled(xp.where(finite[:, None], rois[:, -4:], 0))
        x1, y1, x2, y2 = xp.clip(corners, -_FARTHEST, _FARTHEST).T
        pooled = top[0].writable_array()
        self.pool(features, (y1, y2), (x1, x2), pooled)
        pooled[~finite] = math.nan

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            self.spread(bottom[0].writable_grad(), top[0].grad)
        if propagate_down[1]:
            bottom[1].grad = 0

    def allows_force_backward(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def bin_offsets(self, size: Array, bins: int) -> Array:
        """(R, bins + 1): how far each edge of `bins` equal parts of `size` is from the first."""
        offsets: Array = self.xp.arange(bins + 1, dtype=self.dtype) * (size / bins)[:, None]
        return offsets

    def scaled(self, corners: Array) -> Array:
        """Corners (R, 4) in cells, from pixels."""
        return corners * self.spatial_scale

    def pool(self, features: Array, ys: Span, xs: Span, pooled: Array) -> None:
        """Fill `pooled`, and keep what `spread` needs."""
        raise NotImplementedError

    def spread(self, features_grad: Array, pooled_grad: Array) -> None:
        """Overwrite `features_grad`."""
        raise NotImplementedError

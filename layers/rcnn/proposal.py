"""Faster R-CNN's region proposals."""

from collections.abc import Sequence

import numpy as np

from caffe_py.errors import DataError
from caffe_py.layer import Blobs, Layer, between, exactly
from caffe_py.maths import boxes
from caffe_py.maths.suppression import nms
from caffe_py.plan import ops
from caffe_py.proto.caffe_pb2 import PriorBoxParameter
from caffe_py.registry import register
from caffe_py.runtime.device import Array, to_host

from .proposal_settings import read_settings


@register("Proposal")
class Proposal(Layer):
    """Decode each anchor, clip it, drop the small ones, and keep the best that survive NMS.

    The bottoms are scores (1, 2A, H, W), background first, offsets (1, 4A, H, W), and the image's
    [height, width, scale]. The tops are RoIs (R, 5) and, optionally, their scores (R, 1).
    """

    bottom_count = exactly(3)
    top_count = between(1, 2)
    works_in_place = False

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        s = self.settings = read_settings(self.layer_param)
        cuts = s.pre_nms_topn, s.post_nms_topn
        self.op = ops.Propose(
            s.anchors(), s.feat_stride, s.min_size, *cuts, s.nms_thresh, len(top) > 1
        )
        for blob, shape in zip(top, [(1, 5), (1, 1, 1, 1)], strict=False):
            blob.reshape(*shape)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.op.shapes(*[blob.shape for blob in bottom])  # the tops keep their last RoIs

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        xp, settings = self.xp, self.settings
        height, width, scale = to_host(bottom[2].array).ravel()[:3]
        if not (height > 0 and width > 0):
            raise DataError(
                f'"{self.layer_param.bottom[2]}" must hold the image\'s [height, width, scale], '
                f"but holds [{height:g}, {width:g}, {scale:g}]."
            )
        scores = bottom[0].array[0, bottom[0].channels // 2 :].transpose(1, 2, 0).ravel()
        offsets = bottom[1].array[0].transpose(1, 2, 0).reshape(-1, 4)
        decode = boxes.CODINGS[PriorBoxParameter.CENTER_SIZE].decode
        with np.errstate(over="ignore", invalid="ignore"):
            proposals = decode(offsets, self._anchors(*bottom[0].shape[2:]))
        proposals = boxes.clip(proposals, width - 1, height - 1)
        is_large = (boxes.sizes(proposals, pixels=True) >= settings.min_size * scale).all(axis=1)
        places = xp.arange(len(scores))  # of equal scores, the later one wins
        if settings.is_synopsys:  # which counts anchor by anchor, and never measures the last box
            places = places.reshape(-1, bottom[0].channels // 2).T.ravel()
            is_large[-1:] = True
        chosen = places[is_large[places]]
        chosen = chosen[xp.argsort(scores[chosen], kind="stable")[::-1]]
        if settings.pre_nms_topn > 0:
            chosen = chosen[: settings.pre_nms_topn]
        most = settings.post_nms_topn or -1
        chosen = chosen[nms(proposals[chosen], settings.nms_thresh, pixels=True, most=most)]
        top[0].reshape(len(chosen), 5)
        rois = top[0].writable_array()
        rois[:, 0], rois[:, 1:] = 0, proposals[chosen]
        if len(top) > 1:
            top[1].reshape(len(chosen), 1)
            top[1].array = scores[chosen, None]

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for blob, wanted in zip(bottom, propagate_down, strict=True):
            if wanted:
                blob.grad = 0

    def _anchors(self, height: int, width: int) -> Array:
        """(H·W·A, 4). Decoding takes the far corner to be the edge after the last pixel."""
        xp = self.xp
        first = xp.asarray(self.op.anchors + np.array([0, 0, 1, 1]), self.dtype)
        y, x = xp.indices((height, width), self.dtype) * self.settings.feat_stride
        anchors: Array = first + xp.stack([x, y, x, y], axis=-1).reshape(-1, 1, 4)
        return anchors.reshape(-1, 4)

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        return self.op

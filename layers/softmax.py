"""Scores to probabilities."""

from collections.abc import Sequence

from caffe_py.layer import Blobs
from caffe_py.plan import ops
from caffe_py.registry import register
from caffe_py.softmax import softmax

from .support import ShapePreserving


@register("Softmax")
class Softmax(ShapePreserving):
    """y = exp(x) / Σ exp(x) along `axis`."""

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.axis = bottom[0].axis(self.layer_param.softmax_param.axis)
        super().reshape(bottom, top)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        top[0].array = softmax(bottom[0].array, self.axis)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            y, dy = top[0].array, top[0].grad
            bottom[0].grad = y * (dy - (dy * y).sum(self.axis, keepdims=True))

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        return ops.Softmax(self.axis)

"""Scores to probabilities."""

from collections.abc import Sequence
from functools import partial

from caffe_py.layer import Blobs
from caffe_py.maths.softmax import softmax, through_softmax
from caffe_py.plan import ops
from caffe_py.registry import register
from caffe_py.runtime.chunks import assign

from .support import ShapePreserving


@register("Softmax")
class Softmax(ShapePreserving):
    """y = exp(x) / Σ exp(x) along `axis`."""

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.axis = bottom[0].axis(self.layer_param.softmax_param.axis)
        super().reshape(bottom, top)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        softmax(bottom[0].array, self.axis, out=top[0].writable_array())

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            view = top[0].around(self.axis)
            dy, y = top[0].grad.reshape(view), top[0].array.reshape(view)
            assign(bottom[0].writable_grad().reshape(view), partial(through_softmax, axis=1), dy, y)

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        return ops.Softmax(self.axis)

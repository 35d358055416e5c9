"""ReLU and its relatives. NaN passes through them, as in Caffe."""

import math
from collections.abc import Sequence

from caffe_py.errors import ModelError, ShapeError
from caffe_py.layer import Blobs
from caffe_py.maths.channels import rectify, rectify_backward, sums
from caffe_py.plan import ops
from caffe_py.registry import register
from caffe_py.runtime.device import Array

from .support import KeptInput, ShapePreserving, require_channels

_LONG_ROW = 512


def _in_rows(array: Array) -> Array:
    """As one channel, in rows that are long enough for vectors and that threads can divide."""
    length = 1
    for size in reversed(array.shape):
        if length < _LONG_ROW:
            length *= max(size, 1)
    return array.reshape(array.size // length, 1, length)


@register("ReLU", "ReLU6")
class ReLU(ShapePreserving):
    """y = max(x, 0) + negative_slope·min(x, 0). ReLU6, or `relu6: true`, caps y at 6."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        layer = self.layer_param
        param = layer.relu6_param if layer.HasField("relu6_param") else layer.relu_param
        self.slope = param.negative_slope
        if not math.isfinite(self.slope):
            raise ModelError(f"negative_slope must be a finite number, but is {self.slope}.")
        self.ceiling = 6.0 if param.relu6 or self.type == "ReLU6" else math.inf
        self._input = KeptInput()

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if self.slope < 0:  # otherwise the output tells as much as the input
            self._input.keep(bottom[0], top[0])
        x, y = _in_rows(bottom[0].array), _in_rows(top[0].writable_array())
        rectify(x, self.xp.full(1, self.slope, self.dtype), self.ceiling, y)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dy, dx = _in_rows(top[0].grad), _in_rows(bottom[0].writable_grad())
            slope = self.xp.full(1, self.slope, self.dtype)
            x = self._input.of(bottom[0], top[0] if self.slope < 0 else None)
            rectify_backward(dy, _in_rows(x), slope, self.ceiling, dx)

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Activation:
        return ops.Activation(high=self.ceiling, slope=self.slope)

    def training_form(self, bottom: Blobs) -> ops.Activation | None:
        return self.describe(bottom, bottom) if self.slope >= 0 else None


@register("PReLU")
class PReLU(ShapePreserving):
    """ReLU with a learned slope for each channel, or one for all if `channel_shared`."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.prelu_param
        if bottom[0].ndim < 2:
            raise ShapeError(f"Expected at least two axes, but found the shape {bottom[0].shape}.")
        self.shared = param.channel_shared
        self.add_parameter(() if self.shared else bottom[0].shape[1:2], param.filler, 0.25)
        self._input = KeptInput()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        if not self.shared:
            require_channels(bottom[0], self.blobs[0].count)
        super().reshape(bottom, top)

    def _by_slope(self, array: Array) -> Array:
        if self.shared:
            return _in_rows(array)
        return array.reshape(*array.shape[:2], math.prod(array.shape[2:]))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._input.keep(bottom[0], top[0])
        x, y = self._by_slope(bottom[0].array), self._by_slope(top[0].writable_array())
        rectify(x, self.blobs[0].array.ravel(), math.inf, y)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        slope = self.blobs[0].array.ravel()
        x, dy = self._by_slope(self._input.of(bottom[0], top[0])), self._by_slope(top[0].grad)
        if self.param_propagate_down[0]:
            _, gradient = sums(dy, self.xp.minimum(x, 0), self.xp.zeros_like(slope))
            self.blobs[0].writable_grad().ravel()[:] += gradient
        if propagate_down[0]:
            rectify_backward(dy, x, slope, math.inf, self._by_slope(bottom[0].writable_grad()))

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        slope = self.blobs[0].host_array()
        return ops.Activation(slope=slope.item() if self.shared else slope)

"""Darknet's batch normalisation, for training as it does."""

from collections.abc import Sequence

from caffe_py.formats.darknet.weights import ALEXEYAB_EPS, PJREDDIE_GUARD
from caffe_py.layer import Blobs, ChannelMap, Sums
from caffe_py.maths.channels import affine, moments, sums
from caffe_py.proto.caffe_pb2 import TRAIN
from caffe_py.registry import register
from caffe_py.runtime.device import Array

from ..support import KeptInput, ShapePreserving, pass_back, require_channels

_BACKWARD_EPS = 1e-5
"""Darknet's gradient divides by √(variance + eps), whatever its forward pass does."""


@register("DarknetBatchNorm")
class DarknetBatchNorm(ShapePreserving):
    """y = scale·(x - mean) / deviation + shift for each channel, with the unbiased variance.

    The blobs are the scale, the shift, and the running mean and variance, which TEST uses.
    """

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        for default in (1, 0, 0, 0):
            self.add_parameter((bottom[0].channels,), default=default)
        specs = self.layer_param.param
        while len(specs) < len(self.blobs):
            specs.add()
        for spec in specs[2:]:  # the solver must leave these alone
            spec.lr_mult = spec.decay_mult = 0
        self._is_alexeyab = self.layer_param.fork == self.layer_param.ALEXEYAB
        self.uses_batch, self._input = self.phase == TRAIN, KeptInput()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        require_channels(bottom[0], self.blobs[0].count)
        super().reshape(bottom, top)
        self.view = bottom[0].around(1)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._input.keep(bottom[0], top[0])
        x = bottom[0].array.reshape(self.view)
        affine(x, *self.coefficients(x), top[0].writable_array().reshape(self.view))

    def coefficients(self, x: Array) -> tuple[Array, Array, Array]:
        scale, shift, self._mean, self._variance = (blob.array for blob in self.blobs)
        if self.uses_batch:
            self._mean, self._variance = self._follow_batch(x.reshape(self.view))
        if self._is_alexeyab:
            self._deviation = (self._variance + ALEXEYAB_EPS) ** 0.5
        else:
            self._deviation = self._variance**0.5 + PJREDDIE_GUARD
        return self._mean, scale / self._deviation, shift

    def _follow_batch(self, x: Array) -> tuple[Array, Array]:
        (mean, variance), count = moments(x), x.shape[0] * x.shape[2]
        variance *= count / max(count - 1, 1)
        for blob, moment in zip(self.blobs[2:], (mean, variance), strict=True):
            running = blob.writable_array()
            running += (0.1 if self._is_alexeyab else 0.01) * (moment - running)
        return mean, variance

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        x = self._input.of(bottom[0], top[0]).reshape(self.view)
        dy = top[0].grad.reshape(self.view)
        factors = self.derivative(lambda: sums(dy, x, self._mean), x.shape[0] * x.shape[2])
        if propagate_down[0]:
            dx = bottom[0].writable_grad().reshape(self.view)
            pass_back(factors, dy, lambda: x, self._mean, dx)

    def gain(self) -> Array:
        gain: Array = self.blobs[0].array / (self._variance + _BACKWARD_EPS) ** 0.5
        return gain

    def derivative(self, sums: Sums, count: int) -> tuple[Array, ...]:
        plain, weighted = sums()
        for index, gradient in enumerate((weighted / self._deviation, plain)):
            if self.param_propagate_down[index]:
                self.blobs[index].writable_grad()[...] += gradient
        guarded = self._variance + _BACKWARD_EPS
        gain = self.gain()
        share = -gain / max(count, 1)
        return (gain, share * weighted / guarded, share * plain) if self.uses_batch else (gain,)

    def training_form(self, bottom: Blobs) -> ChannelMap:
        return self

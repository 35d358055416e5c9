"""Layers that subtract a mean and divide by a deviation."""

import functools
import math
from collections.abc import Sequence

from caffe_py.blob import Blob
from caffe_py.errors import ModelError
from caffe_py.layer import Blobs, ChannelMap, Layer, Sums, between
from caffe_py.maths.channels import affine, moments, sums
from caffe_py.plan import ops
from caffe_py.proto.caffe_pb2 import TEST, FillerParameter, LayerParameter
from caffe_py.registry import register
from caffe_py.runtime.device import Array, array_module

from .support import KeptInput, ShapePreserving, fit, pass_back, require_channels


class _Standardizing(ShapePreserving):
    """y = (x - mean)·inverse_deviation·gain + shift, for each group of values.

    `forward` sets `mean` and `inverse_deviation`, for `backward` to use.
    """

    uses_batch = True
    """Whether the statistics are the input's own, so that the gradient flows through them."""
    mean: Array
    inverse_deviation: Array

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self._input = KeptInput()

    def _grouped(self, array: Array) -> Array:
        """As (outer, groups, inner). The groups are the channels; a vector is one channel."""
        outer, channels = (*array.shape, 1, 1)[:2]
        return array.reshape(outer, channels, math.prod(array.shape[2:]))

    def _write(
        self, bottom: Blob, top: Blob, gain: Array | float = 1.0, shift: Array | None = None
    ) -> None:
        x, y = self._grouped(bottom.array), self._grouped(top.writable_array())
        shift = self.xp.zeros_like(self.mean) if shift is None else shift
        affine(x, self.mean, self.inverse_deviation * gain, shift, y)

    def derivative(self, sums: Sums, count: int) -> tuple[Array, ...]:
        return self._derivative(sums, count, self.inverse_deviation)

    def _derivative(self, sums: Sums, count: int, scale: Array) -> tuple[Array, ...]:
        if not self.uses_batch:
            return (scale,)
        (plain, weighted), share = sums(), -scale / max(count, 1)
        return (
            scale,
            share * (weighted * self.inverse_deviation) * self.inverse_deviation,
            share * plain,
        )

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0] or any(self.param_propagate_down):
            dy = self._grouped(top[0].grad)
            x = functools.cache(lambda: self._grouped(self._input.of(bottom[0])))
            summed = functools.cache(lambda: sums(dy, x(), self.mean))
            factors = self.derivative(summed, dy.shape[0] * dy.shape[2])
            if propagate_down[0]:
                pass_back(factors, dy, x, self.mean, self._grouped(bottom[0].writable_grad()))


@register("BatchNorm")
class BatchNorm(_Standardizing):
    """y = (x - mean) / sqrt(variance + eps) for each channel.

    The blobs are decaying sums of the batches' means, of their variances, and of ones.
    """

    learns_by_gradient = False

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        param = self.layer_param.batch_norm_param
        stated = param.HasField("use_global_stats")
        self.uses_batch = not (param.use_global_stats if stated else self.phase == TEST)
        self.eps = param.eps
        self.channels = (*bottom[0].shape, 1, 1)[1]
        for size in (self.channels, self.channels, 1):
            self.add_parameter((size,))

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        if bottom[0].ndim > 1 or self.channels != 1:
            require_channels(bottom[0], self.channels)
        super().reshape(bottom, top)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if self.uses_batch:
            self._input.keep(bottom[0], top[0])
        x = self._grouped(bottom[0].array)
        affine(x, *self.coefficients(x), self._grouped(top[0].writable_array()))

    def coefficients(self, x: Array) -> tuple[Array, Array, Array]:
        if self.uses_batch:
            self.take_moments(*moments(self._grouped(x)), x.size // max(self.channels, 1))
        else:
            self._standardize_by(*_averages(*(blob.array for blob in self.blobs)))
        return self.mean, self.inverse_deviation, self.xp.zeros_like(self.mean)

    def _standardize_by(self, mean: Array, variance: Array) -> None:
        self.mean, self.inverse_deviation = mean, (variance + self.eps) ** -0.5

    def gain(self) -> Array:
        return self.inverse_deviation

    def training_form(self, bottom: Blobs) -> ChannelMap:
        return self

    def take_moments(self, mean: Array, variance: Array, count: int) -> None:
        self._standardize_by(mean, variance)
        unbiased = variance * (count / (count - 1) if count > 1 else 1)
        for blob, addition in zip(self.blobs, (mean, unbiased, 1), strict=True):
            total = blob.writable_array()
            total *= self.layer_param.batch_norm_param.moving_average_fraction
            total += addition

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op | None:
        if self.uses_batch or bottom[0].ndim < 2:
            return None
        mean, variance = _averages(*(blob.host_array() for blob in self.blobs))
        return ops.BatchNorm.of(mean, variance, self.eps)


def _averages(means: Array, variances: Array, weight: Array) -> tuple[Array, Array]:
    factor = 1 / array_module(weight).where(weight == 0, math.inf, weight)
    return means * factor, variances * factor


class _ScaledBN(_Standardizing):
    """The first two blobs, of shape (1, C, 1, 1) like any others, are a gain and a shift."""

    def _add_parameters(self, bottom: Blob, gain: FillerParameter, shift: FillerParameter) -> None:
        self.add_parameter((1, bottom.channels, 1, 1), gain, 1)
        self.add_parameter((1, bottom.channels, 1, 1), shift)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        require_channels(bottom[0], self.blobs[0].count)
        super().reshape(bottom, top)

    def _apply(self, bottom: Blob, top: Blob) -> None:
        self._input.keep(bottom, top)
        self._write(bottom, top, self.blobs[0].array.ravel(), self.blobs[1].array.ravel())

    def derivative(self, sums: Sums, count: int) -> tuple[Array, ...]:
        plain, weighted = sums()
        for index, gradient in enumerate((weighted * self.inverse_deviation, plain)):
            if self.param_propagate_down[index]:
                self.blobs[index].writable_grad().ravel()[:] += gradient
        return self._derivative(sums, count, self.inverse_deviation * self.blobs[0].array.ravel())


class SegNetBN(_ScaledBN):
    """A scale and a shift. LEARN standardises by the batch first, and can output its moments."""

    top_count = between(1, 3)
    _EPS = 1e-9

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        param = self.layer_param.bn_param
        self.uses_batch = param.bn_mode == param.LEARN
        self._add_parameters(bottom[0], param.scale_filler, param.shift_filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        top[0].reshape(*(bottom[0].shape if top[0] is bottom[0] else bottom[0].nchw))
        for blob in top[1:]:
            blob.reshape(*self.blobs[0].shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if self.uses_batch:
            self.mean, variance = moments(self._grouped(bottom[0].array))
            self.inverse_deviation = (variance + self._EPS) ** -0.5
            for blob, moment in zip(top[1:], (self.mean, variance), strict=False):
                blob.array = moment.reshape(blob.shape)
        else:
            self.mean = self.xp.zeros(self.blobs[0].count, self.dtype)
            self.inverse_deviation = self.mean + 1
        self._apply(bottom[0], top[0])

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op | None:
        if self.uses_batch or len(top) > 1 or bottom[0].ndim != 4:
            return None
        return ops.Affine(*(blob.host_array().ravel() for blob in self.blobs))


class PSPNetBN(_ScaledBN):
    """Slope, bias, mean and variance. The stored moments apply when testing, or if `frozen`."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        param, specs = self.layer_param.bn_param, self.layer_param.param
        self.uses_batch = self.phase != TEST and not param.frozen
        self._add_parameters(bottom[0], param.slope_filler, param.bias_filler)
        self.add_parameter(self.blobs[0].shape)
        self.add_parameter(self.blobs[0].shape, default=float(param.frozen))
        while len(specs) < len(self.blobs):
            specs.add()
        for spec in specs[0 if param.frozen else 2 :]:  # the solver must leave these alone
            spec.lr_mult = spec.decay_mult = 0

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.bn_param
        if self.uses_batch:
            self.mean, variance = moments(self._grouped(bottom[0].array))
            for blob, moment in zip(self.blobs[2:], (self.mean, variance), strict=True):
                stored = blob.writable_array().ravel()
                stored += (1 - param.momentum) * (moment - stored)
        else:
            self.mean, variance = (blob.array.ravel() for blob in self.blobs[2:])
        self.inverse_deviation = (variance + param.eps) ** -0.5
        self._apply(bottom[0], top[0])

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op | None:
        if self.uses_batch:
            return None
        slope, bias, mean, variance = (blob.host_array().ravel() for blob in self.blobs)
        learned = ops.Affine(slope, bias)
        return ops.BatchNorm.of(mean, variance, self.layer_param.bn_param.eps, learned)


@register("BN")
def choose_bn(param: LayerParameter) -> Layer:
    """Two forks have a layer of this name. The fields that the file uses tell which."""
    stated = {descriptor.name for descriptor, _ in param.bn_param.ListFields()}
    segnet = stated & {"bn_mode", "scale_filler", "shift_filler"}
    pspnet = stated & {"slope_filler", "bias_filler", "frozen", "momentum", "eps", "icnet"}
    if bool(segnet) == bool(pspnet):
        raise ModelError(
            "bn_param does not show which fork's BN this is. Give either SegNet's fields "
            "(bn_mode, scale_filler, shift_filler) or PSPNet's (frozen, slope_filler, bias_filler)."
        )
    return SegNetBN(param) if segnet else PSPNetBN(param)


@register("MVN")
class MVN(_Standardizing):
    """y = (x - mean) / (deviation + eps) over each plane, or each sample if `across_channels`."""

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.mvn_param
        eps = param.eps if param.normalize_variance else None
        self.op = ops.Standardize(1 if param.across_channels else 2, eps)
        fit(top, self.op, bottom)

    def _grouped(self, array: Array) -> Array:
        split = self.op.axis
        return array.reshape(1, math.prod(array.shape[:split]), math.prod(array.shape[split:]))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.mvn_param
        self._input.keep(bottom[0], top[0])
        self.mean, variance = moments(self._grouped(bottom[0].array))
        deviation = variance**0.5 + param.eps
        self.inverse_deviation = deviation ** (-1 if param.normalize_variance else 0)
        self._write(bottom[0], top[0])

    def derivative(self, sums: Sums, count: int) -> tuple[Array, ...]:
        scale, slope, offset = super().derivative(sums, count)
        return scale, slope * self.layer_param.mvn_param.normalize_variance, offset

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        return self.op

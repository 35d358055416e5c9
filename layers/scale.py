"""Multiplying and adding operands that span some of the input's axes."""

import functools
import math
from collections.abc import Sequence

from caffe_py.blob import Blob
from caffe_py.errors import ShapeError
from caffe_py.layer import Blobs, ChannelMap, Layer, Sums, between, exactly
from caffe_py.maths.channels import affine, blend, sums
from caffe_py.plan import ops
from caffe_py.registry import register
from caffe_py.runtime.chunks import STREAMED_CHUNK, copy, in_chunks
from caffe_py.runtime.device import Array, Shape

from .support import KeptInput, Operation, fit


def _parameter_shape(bottom: Blob, axis: int, num_axes: int) -> Shape:
    if num_axes == 0:
        return ()
    rest = bottom.shape[bottom.axis(axis) :]
    if not -1 <= num_axes <= len(rest):
        raise ShapeError(f"The shape {bottom.shape} has no {num_axes} axes from axis {axis} on.")
    return rest if num_axes == -1 else rest[:num_axes]


class _Broadcasting(Layer):
    """The operand's axes line up with the input's from `axis` on, not from the back."""

    bottom_count = between(1, 2)
    top_count = exactly(1)

    def _line_up(self, bottom: Blobs, top: Blobs, operand: Blob, axis: int) -> None:
        shape = bottom[0].shape
        self.axis = bottom[0].axis(axis) if operand.ndim else 0
        fit(top, ops.Broadcast("product", self.axis), [bottom[0], operand])
        rest = shape[self.axis + operand.ndim :]
        self.view = math.prod(shape[: self.axis]), operand.count, math.prod(rest)

    def _affine(self, *operands: Blob) -> ops.Affine | None:
        """A scale and perhaps a shift, if they are numbers or vectors along the channels."""
        if operands[0].ndim == 0:
            return ops.Affine(*(blob.host_array().item() for blob in operands))
        if (self.axis, operands[0].ndim) == (1, 1):
            return ops.Affine(*(blob.host_array() for blob in operands))
        return None


@register("Scale")
class Scale(_Broadcasting):
    """y = scale·x + bias. The scale is the second bottom if there is one, else a parameter."""

    uses_batch = False

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.scale_param
        if len(bottom) > 1:
            shape = bottom[1].shape
        else:
            shape = _parameter_shape(bottom[0], param.axis, param.num_axes)
            self.add_parameter(shape, param.filler, 1)
        self.has_bias = param.bias_term
        if self.has_bias:
            self.add_parameter(shape, param.bias_filler)
        self._input = KeptInput()

    def _factor(self) -> Blob:
        return self._second or self.blobs[0]

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self._second = bottom[1] if len(bottom) > 1 else None
        scale = self._factor()
        if self.has_bias and self.blobs[-1].shape != scale.shape:
            raise ShapeError(f"The scale is {scale.shape}, but the bias {self.blobs[-1].shape}.")
        self._line_up(bottom, top, scale, self.layer_param.scale_param.axis)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._input.keep(bottom[0], top[0])
        x, y = bottom[0].array.reshape(self.view), top[0].writable_array().reshape(self.view)
        affine(x, *self.coefficients(x), y)

    def gain(self) -> Array:
        return self._factor().array.ravel()

    def coefficients(self, x: Array) -> tuple[Array, Array, Array]:
        zeros = self.xp.zeros_like(scale := self.gain())
        return zeros, scale, self.blobs[-1].array.ravel() if self.has_bias else zeros

    def derivative(self, sums: Sums, count: int) -> tuple[Array, ...]:
        if self.has_bias and self.param_propagate_down[-1]:
            self.blobs[-1].writable_grad().ravel()[:] += sums()[0]
        if self._second is None and self.param_propagate_down[0]:
            self.blobs[0].writable_grad().ravel()[:] += sums()[1]
        return (self.gain(),)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        dy, zeros = top[0].grad.reshape(self.view), self.xp.zeros(self.view[1], self.dtype)
        summed = functools.cache(
            lambda: sums(dy, self._input.of(bottom[0], top[0]).reshape(self.view), zeros)
        )
        (scale,) = self.derivative(summed, dy.shape[0] * dy.shape[2])
        if any(propagate_down[1:]):
            bottom[1].grad = summed()[1].reshape(bottom[1].shape)
        if propagate_down[0]:
            affine(dy, zeros, scale, zeros, bottom[0].writable_grad().reshape(self.view))

    def training_form(self, bottom: Blobs) -> ChannelMap | None:
        return self if len(bottom) == 1 and (self.axis, self.blobs[0].ndim) == (1, 1) else None

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        bias = self.weight(len(self.blobs) - 1) if self.has_bias else None
        if len(bottom) == 1:
            return self._affine(*self.blobs) or ops.GeneralAffine(self.weight(0), bias, self.axis)
        if self.has_bias:
            return ops.GeneralAffine(None, bias, self.axis)
        return ops.Broadcast("product", self.axis)


@register("Bias")
class Bias(_Broadcasting):
    """y = x + bias. The bias is the second bottom if there is one, else a parameter."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.bias_param
        if len(bottom) == 1:
            shape = _parameter_shape(bottom[0], param.axis, param.num_axes)
            self.add_parameter(shape, param.filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self._line_up(bottom, top, [*bottom, *self.blobs][1], self.layer_param.bias_param.axis)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        bias = [*bottom, *self.blobs][1].array.reshape(self.view[1], 1)
        x, y = bottom[0].array.reshape(self.view), top[0].writable_array().reshape(self.view)
        in_chunks(lambda x, y: self.xp.add(x, bias, out=y), x, y, size=STREAMED_CHUNK)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if [*propagate_down, *self.param_propagate_down][1]:
            dy = top[0].grad.reshape(self.view)
            first, *others = in_chunks(lambda dy: dy.sum(axis=(0, 2)), dy, size=STREAMED_CHUNK)
            gradient = sum(others, first)
            if self.blobs:
                self.blobs[0].writable_grad().ravel()[:] += gradient
            else:
                bottom[1].grad = gradient.reshape(bottom[1].shape)
        if propagate_down[0] and top[0] is not bottom[0]:
            copy(bottom[0].writable_grad(), top[0].grad)

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        if len(bottom) > 1:
            return ops.Broadcast("sum", self.axis)
        if operand := self._affine(self.blobs[0]):
            return ops.Affine(shift=operand.scale)
        return ops.GeneralAffine(None, self.weight(0), self.axis)


@register("Axpy")
class Axpy(Operation):
    """SENet's a·x + y, where `a` has one value for each plane of x and y, (N, C, H, W)."""

    bottom_count = exactly(3)
    op = ops.Axpy()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        fit(top, self.op, bottom)
        self.view = 1, bottom[0].count, math.prod(top[0].shape[2:])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        gate = bottom[0].array.ravel()
        x, y = (blob.array.reshape(self.view) for blob in bottom[1:])
        zeros = self.xp.zeros_like(gate)
        blend(x, gate, y, zeros, zeros + 1, zeros, top[0].writable_array().reshape(self.view))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        gate, x, y = bottom
        dy, zeros = top[0].grad.reshape(self.view), self.xp.zeros(gate.count, self.dtype)
        if propagate_down[0]:
            gate.grad = sums(dy, x.array.reshape(self.view), zeros)[1].reshape(gate.shape)
        if propagate_down[1]:
            affine(dy, zeros, gate.array.ravel(), zeros, x.writable_grad().reshape(self.view))
        if propagate_down[2]:
            copy(y.writable_grad(), top[0].grad)

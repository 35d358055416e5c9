"""Convolution, its transpose, and the unfolding that both rest on."""

import math
from collections.abc import Sequence

from caffe_py.errors import ModelError, ShapeError
from caffe_py.layer import Blobs, Layer, at_least, exactly
from caffe_py.maths.channels import sums
from caffe_py.maths.columns import add_weight_gradient, convolve, convolve_transposed, fold, unfold
from caffe_py.maths.window import Window
from caffe_py.plan import ops
from caffe_py.registry import register
from caffe_py.runtime.device import Array, Shape
from caffe_py.runtime.pixels import has_channels_last

from .support import Operation, fit, per_axis, require_parameters, require_window


class _Windowed(Layer):
    """Axes before `axis` are the batch, `axis` the channels, and those after it are spatial."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.convolution_param
        self.axis = bottom[0].axis(param.axis)
        self.channels, *size = bottom[0].shape[self.axis :]
        self.window = Window(
            kernel=per_axis(param, "kernel_size", len(size), 0),
            stride=per_axis(param, "stride", len(size), 1),
            pad=per_axis(param, "pad", len(size), 0),
            dilation=per_axis(param, "dilation", len(size), 1),
        )
        if 0 in self.window.kernel + self.window.stride + self.window.dilation:
            raise ModelError("kernel_size must be given, and it, stride and dilation be above 0.")
        require_window(self.window)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        for blob in bottom:
            if blob.ndim != self.axis + 1 + len(self.window.kernel):
                raise ShapeError(
                    f"Expected {self.channels} channels and {len(self.window.kernel)} spatial "
                    f"axes, but found the shape {blob.shape}."
                )

    def _padded(self, source: Shape, target: Shape) -> Shape:
        """One sample of the side that the window slides over."""
        return source[self.axis], *self.window.padded(source[self.axis + 1 :])

    def working_values(self, bottom: Blobs, top: Blobs) -> int:
        samples = math.prod(bottom[0].shape[: self.axis])
        padded = self._padded(bottom[0].shape, top[0].shape)
        values = super().working_values(bottom, top) + samples * math.prod(padded)
        if len(self.window.kernel) != 2 or self.dtype != "float32":  # a sample is unfolded
            windows = self.window._replace(pad=(0,) * len(padded[1:])).output_size(padded[1:])
            values += math.prod((padded[0], *self.window.kernel, *windows))
        return values

    def _batched(self, array: Array) -> Array:
        return array.reshape(math.prod(array.shape[: self.axis]), *array.shape[self.axis :])


@register("Im2col")
class Im2col(_Windowed):
    """(N, C, *size) to (N, C·taps, *output size): each window's cells become channels."""

    bottom_count = top_count = exactly(1)
    works_in_place = False

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        outputs = self.channels * math.prod(self.window.kernel)
        top[0].reshape(*ops.slid(self.window, bottom[0].shape, self.channels, outputs))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        unfold(self._batched(bottom[0].array), self.window, out=top[0].writable_array())

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dy, dx = self._batched(top[0].grad), self._batched(bottom[0].writable_grad())
            columns = dy.reshape(
                len(dy), self.channels, math.prod(self.window.kernel), *dy.shape[2:]
            )
            fold(columns, self.window, dx.shape[2:], out=dx)


@register("Convolution", "DepthwiseConvolution")
class Convolution(_Windowed, Operation):
    """Cross-correlates each bottom with weights of shape (outputs, C / group, *kernel)."""

    bottom_count = top_count = at_least(1)
    op: ops.Linear
    operator: type[ops.Convolution | ops.Deconvolution] = ops.Convolution

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        param = self.layer_param.convolution_param
        self.outputs, self.groups = param.num_output, self._groups()
        if len(top) != len(bottom):
            raise ModelError(f"Expected a top for each of the {len(bottom)} bottoms.")
        if not (self.outputs and self.groups and self.channels):
            raise ModelError("num_output, group and the input's channels must be above 0.")
        if self.channels % self.groups or self.outputs % self.groups:
            raise ShapeError(
                f"group is {self.groups}, but must divide both the {self.channels} input channels "
                f"and the {self.outputs} outputs."
            )
        self.add_parameter((*self._filter_counts(), *self.window.kernel), param.weight_filler)
        if param.bias_term:
            self.add_parameter((self.outputs,), param.bias_filler)
        bias = self.weight(1) if param.bias_term else None
        self.op = self.operator(self.weight(0), bias, self.window, self.groups)
        self._is_image = (self.axis, len(self.window.kernel)) == (1, 2)

    def _groups(self) -> int:
        return self.layer_param.convolution_param.group

    def _filter_counts(self) -> Shape:
        return self.outputs, self.channels // self.groups

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        require_parameters(self.blobs, self.op)
        fit(top, self.op, bottom)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        bias = self.blobs[1].array if len(self.blobs) > 1 else None
        for source, target in zip(bottom, top, strict=True):
            x = self._batched(source.strided_array if self._is_image else source.array)
            self._apply(x, bias, self._batched(target.new_array(self._is_image)))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for source, target, wanted in zip(bottom, top, propagate_down, strict=True):
            x = self._batched(source.strided_array if self._is_image else source.array)
            dy = self._batched(target.strided_grad if self._is_image else target.grad)
            if any(self.param_propagate_down[1:]):
                planes = dy.reshape(*dy.shape[:2], math.prod(dy.shape[2:]))
                totals, _ = sums(planes, planes, self.xp.zeros_like(self.blobs[1].grad))
                self.blobs[1].grad += totals
            if self.param_propagate_down[0]:
                self._add_weight_gradient(x, dy)
            if wanted:  # in the layout that the layer before chose
                self._apply_transposed(dy, self._batched(source.new_grad(has_channels_last(x))))

    def training_form(self, bottom: Blobs) -> ops.Op | None:
        return self.op if self._is_image and len(bottom) == 1 else None

    def _filters(self, array: Array) -> Array:
        """As in Caffe, only the parameter's size counts."""
        return array.reshape(self.op.weights.shape)

    def _apply(self, x: Array, bias: Array | None, y: Array) -> None:
        convolve(x, self._filters(self.blobs[0].array), bias, self.window, self.groups, y)

    def _apply_transposed(self, dy: Array, dx: Array) -> None:
        convolve_transposed(dy, self._filters(self.blobs[0].array), self.window, self.groups, dx)

    def _add_weight_gradient(self, x: Array, dy: Array) -> None:
        gradient = self._filters(self.blobs[0].writable_grad())
        add_weight_gradient(x, dy, self.window, self.groups, gradient)


@register("ConvolutionDepthwise")
class ConvolutionDepthwise(Convolution):
    """One filter for each channel, whatever `group` says."""

    def _groups(self) -> int:
        return self.channels

    describe, training_form = Convolution.describe, Convolution.training_form


@register("Deconvolution", "CuDNNDeconvolution")
class Deconvolution(Convolution):
    """Convolution, backward for forward. Weights are (C, outputs / group, *kernel)."""

    operator = ops.Deconvolution
    describe = Convolution.describe

    def _filter_counts(self) -> Shape:
        return self.channels, self.outputs // self.groups

    def _padded(self, source: Shape, target: Shape) -> Shape:
        return super()._padded(target, source)

    def _apply(self, x: Array, bias: Array | None, y: Array) -> None:
        super()._apply_transposed(x, y)
        if bias is not None:
            y += bias.reshape(-1, *[1] * (y.ndim - 2))

    def _apply_transposed(self, dy: Array, dx: Array) -> None:
        super()._apply(dy, None, dx)

    def _add_weight_gradient(self, x: Array, dy: Array) -> None:
        super()._add_weight_gradient(dy, x)

"""Fully connected layers."""

import math
from collections.abc import Sequence

from caffe_py.errors import ModelError
from caffe_py.layer import Blobs
from caffe_py.plan import ops
from caffe_py.registry import register
from caffe_py.runtime.chunks import add_to_rows, take_rows
from caffe_py.runtime.device import Array

from .support import Operation, as_indices, fit, require_parameters

_MOST_PACKED_WEIGHTS = 1 << 22
"""A larger matrix is left to BLAS, which makes no copy of it."""


@register("InnerProduct")
class InnerProduct(Operation):
    """y = x·Wᵀ + bias, with x flattened from `axis` on.

    W is (outputs, inputs), or the other way round if `transpose`.
    """

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.inner_product_param
        if not param.num_output:
            raise ModelError("num_output must be given, and be above 0.")
        self.outputs, self.transposed = param.num_output, param.transpose
        self.inputs = math.prod(bottom[0].shape[bottom[0].axis(param.axis) :])
        shape = (self.outputs, self.inputs)
        self.add_parameter(shape[::-1] if self.transposed else shape, param.weight_filler)
        if param.bias_term:
            self.add_parameter((self.outputs,), param.bias_filler)
        stored, self._bias = self.weight(0), self.weight(1) if param.bias_term else None
        self._weights = ops.Weight(stored.name, shape, lambda: self._by_output(stored.read()))

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        axis = bottom[0].axis(self.layer_param.inner_product_param.axis)
        self.op = ops.Dense(self._weights, self._bias, axis)
        require_parameters(self.blobs, self.op)
        self.rows = math.prod(bottom[0].shape[:axis])
        fit(top, self.op, bottom)

    def _by_output(self, weights: Array) -> Array:
        return weights.T if self.transposed else weights

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = bottom[0].array.reshape(self.rows, self.inputs)
        y = top[0].writable_array().reshape(self.rows, self.outputs)
        self.xp.matmul(x, self._by_output(self.blobs[0].array).T, out=y)
        if len(self.blobs) > 1:
            y += self.blobs[1].array

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        x = bottom[0].array.reshape(self.rows, self.inputs)
        dy = top[0].grad.reshape(self.rows, self.outputs)
        if self.param_propagate_down[0]:
            self.blobs[0].writable_grad()[...] += x.T @ dy if self.transposed else dy.T @ x
        if any(self.param_propagate_down[1:]):
            self.blobs[1].writable_grad()[...] += dy.sum(axis=0)
        if propagate_down[0]:
            dx = bottom[0].writable_grad().reshape(x.shape)
            self.xp.matmul(dy, self._by_output(self.blobs[0].array), out=dx)

    def training_form(self, bottom: Blobs) -> ops.Op | None:
        is_small = self.blobs[0].count <= _MOST_PACKED_WEIGHTS
        return self.op if is_small and not self.transposed else None


@register("Embed")
class Embed(Operation):
    """y = W[x] + bias, for indices x of any shape and W of shape (input_dim, num_output)."""

    differentiable_bottoms = 0

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.embed_param
        if not (param.num_output and param.input_dim):
            raise ModelError("num_output and input_dim must be given, and be above 0.")
        self.words, self.outputs = param.input_dim, param.num_output
        self.add_parameter((self.words, self.outputs), param.weight_filler)
        if param.bias_term:
            self.add_parameter((self.outputs,), param.bias_filler)
        self.op = ops.Lookup(*map(self.weight, range(len(self.blobs))))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        y = top[0].writable_array().reshape(bottom[0].count, self.outputs)
        take_rows(y, self.blobs[0].array, self._rows(bottom))
        if len(self.blobs) > 1:
            y += self.blobs[1].array

    def _rows(self, bottom: Blobs) -> Array:
        return as_indices(bottom[0].array.ravel(), self.words, "index")

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        dy = top[0].grad.reshape(bottom[0].count, self.outputs)
        if self.param_propagate_down[0]:
            add_to_rows(self.blobs[0].writable_grad(), self._rows(bottom), dy)
        if any(self.param_propagate_down[1:]):
            self.blobs[1].writable_grad()[...] += dy.sum(axis=0)

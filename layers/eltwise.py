"""Combining values: element by element across blobs, or along the last axes of one."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Literal

from caffe_py.errors import ModelError
from caffe_py.layer import Blobs, Layer, at_least, exactly
from caffe_py.plan import ops
from caffe_py.proto.caffe_pb2 import EltwiseParameter, LayerParameter, ReductionParameter
from caffe_py.registry import register
from caffe_py.runtime.chunks import accumulate, add_up, combine, copy
from caffe_py.runtime.device import Array
from caffe_py.runtime.pixels import has_channels_last

from .support import KeptInput, Operation, fit


class _Eltwise(Layer):
    """Bottoms of one shape; nothing is broadcast. Working in place overwrites the first, so
    `backward` serves that one last."""

    bottom_count = at_least(2)
    top_count = exactly(1)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.eltwise_param
        if param.coeff and param.operation == param.PROD:
            raise ModelError("coeff is for SUM, not PROD.")
        if len(param.coeff) not in (0, len(bottom)):
            raise ModelError(f"Give no coeff, or one for each of the {len(bottom)} bottoms.")
        self.coefficients = tuple(param.coeff) or (1.0,) * len(bottom)
        self._first = KeptInput()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        top[0].reshape(*ops.common(*[blob.shape for blob in bottom]))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for i in reversed(range(len(bottom))):
            if propagate_down[i]:
                slope = self._derivative(i, bottom, top)
                dy = top[0].strided_grad
                dx = bottom[i].new_grad(has_channels_last(dy))
                if not (isinstance(slope, float) and slope == 1):
                    combine(self.xp.multiply, dy, slope, out=dx)
                elif bottom[i] is not top[0]:
                    copy(dx, dy)

    def _derivative(self, index: int, bottom: Blobs, top: Blobs) -> Array | float:
        raise NotImplementedError


class EltwiseSum(_Eltwise):
    def forward(self, bottom: Blobs, top: Blobs) -> None:
        pairs = zip(bottom, self.coefficients, strict=True)
        terms = [
            blob.strided_array if weight == 1 else weight * blob.array for blob, weight in pairs
        ]
        add_up(terms, top[0].new_array(any(map(has_channels_last, terms))))

    def _derivative(self, index: int, bottom: Blobs, top: Blobs) -> float:
        return self.coefficients[index]

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        return ops.Eltwise("sum", self.coefficients)

    def training_form(self, bottom: Blobs) -> ops.Op | None:
        return self.describe(bottom, bottom) if set(self.coefficients) == {1} else None


class EltwiseProduct(_Eltwise):
    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._first.keep(bottom[0], top[0])
        accumulate(self.xp.multiply, (blob.array for blob in bottom), top[0].writable_array())

    def _derivative(self, index: int, bottom: Blobs, top: Blobs) -> Array:
        factors = [self._first.of(bottom[0], top[0]), *(blob.array for blob in bottom[1:])]
        own = factors.pop(index)
        if self.layer_param.eltwise_param.stable_prod_grad:
            return functools.reduce(operator.mul, factors)
        quotient: Array = top[0].array / own
        return quotient

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        return ops.Eltwise("product")


class EltwiseMax(_Eltwise):
    """As in Caffe, the second bottom wins a tie with the first, and later ones lose ties."""

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        xp, first, second = self.xp, bottom[0].array, bottom[1].array
        second_wins = ~(first > second)
        self._winners = xp.asarray(second_wins, dtype="int32")
        best = xp.where(second_wins, second, first)
        for index, blob in enumerate(bottom[2:], 2):
            wins = blob.array > best
            xp.copyto(best, blob.array, where=wins)
            xp.copyto(self._winners, index, where=wins)
        top[0].array = best

    def _derivative(self, index: int, bottom: Blobs, top: Blobs) -> Array:
        won: Array = self._winners == index
        return won

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        return ops.Eltwise("max")


@register("Eltwise")
def choose_eltwise(param: LayerParameter) -> Layer:
    return {
        EltwiseParameter.SUM: EltwiseSum,
        EltwiseParameter.PROD: EltwiseProduct,
        EltwiseParameter.MAX: EltwiseMax,
    }[param.eltwise_param.operation](param)


_REDUCTIONS: dict[int, Literal["sum", "mean", "magnitudes", "squares"]] = {
    ReductionParameter.SUM: "sum",
    ReductionParameter.MEAN: "mean",
    ReductionParameter.ASUM: "magnitudes",
    ReductionParameter.SUMSQ: "squares",
}


@register("Reduction")
class Reduction(Operation):
    """coeff times the sum, mean, sum of magnitudes or sum of squares over the axes from `axis`."""

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        param, shape = self.layer_param.reduction_param, bottom[0].shape
        axis = bottom[0].axis(param.axis)
        self.op = ops.Reduce(_REDUCTIONS[param.operation], axis, param.coeff)
        fit(top, self.op, bottom)
        self.view = top[0].count, math.prod(shape[axis:])
        self.factor = param.coeff / (max(self.view[1], 1) if param.operation == param.MEAN else 1)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        param, terms = self.layer_param.reduction_param, bottom[0].array.reshape(self.view)
        if param.operation in (param.ASUM, param.SUMSQ):
            terms = abs(terms) if param.operation == param.ASUM else terms * terms
        top[0].array = self.factor * terms.sum(axis=1).reshape(top[0].shape)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            param, x = self.layer_param.reduction_param, bottom[0].array.reshape(self.view)
            dx = bottom[0].writable_grad().reshape(self.view)
            dx[...] = self.factor * top[0].grad.ravel()[:, None]
            if param.operation in (param.ASUM, param.SUMSQ):
                dx *= self.xp.sign(x) if param.operation == param.ASUM else 2 * x

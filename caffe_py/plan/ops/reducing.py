"""Operators that sum or search along axes."""

import math
from typing import Literal

from ...blob import nchw
from ...errors import ShapeError
from ...runtime.device import Array, Shape
from .base import Op, resized, with_channels


class Softmax(Op):
    axis: int


class Normalize(Op):
    """y = scale·x / sqrt(Σx² + eps), summed over channels, or over all but the batch axis."""

    scale: Array | float
    eps: float
    across_spatial: bool

    def shapes(self, *inputs: Shape) -> list[Shape]:
        return [with_channels(inputs[0], self.scale)]


class Standardize(Op):
    """y = (x - mean) / (deviation + eps) over the axes from `axis` on; x - mean without `eps`."""

    axis: int
    eps: float | None

    def shapes(self, *inputs: Shape) -> list[Shape]:
        if not inputs[0]:
            raise ShapeError("Expected at least one axis, but found a scalar.")
        return [nchw(inputs[0])]


class Reduce(Op):
    """`factor` times a sum over the axes from `axis` on."""

    method: Literal["sum", "mean", "magnitudes", "squares"]
    axis: int
    factor: float

    def shapes(self, *inputs: Shape) -> list[Shape]:
        return [inputs[0][: self.axis]]


class ArgMax(Op):
    """The indices of the `count` largest values along `axis`, the later of equal ones first.

    `with_values` gives the values instead. Without an axis each sample is searched whole, and the
    values follow the indices.
    """

    decides = True

    count: int
    axis: int | None
    with_values: bool

    def shapes(self, *inputs: Shape) -> list[Shape]:
        shape = inputs[0]
        searched = math.prod(shape[1:]) if self.axis is None else shape[self.axis]
        if not 1 <= self.count <= searched:
            raise ShapeError(f"top_k must be from 1 to {searched}, but is {self.count}.")
        if self.axis is None:
            return [(shape[0], 1 + self.with_values, self.count, *[1] * (len(shape) - 3))]
        return [resized(shape, self.axis, self.count)]

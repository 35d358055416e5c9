"""Operators with a matrix or kernel of weights."""

import math
from dataclasses import KW_ONLY

import numpy as np

from ... import limits
from ...errors import LimitError, ShapeError
from ...maths.window import Window
from ...runtime.device import Array, Shape
from .base import Learned, Op


class Linear(Op):
    """y = scale·(weights times x) + bias, with a scale and a bias for each output."""

    weights: Learned
    bias: Learned | None
    _: KW_ONLY
    scale: Array | float = 1.0

    @property
    def outputs(self) -> int:
        return self.weights.shape[0]

    def scaled_weights(self) -> Array:
        weights = np.asarray(self.weights)
        return np.asarray(weights * np.reshape(self.scale, (-1,) + (1,) * (weights.ndim - 1)))

    def multiply_adds(self, *inputs: Shape) -> int:
        return sum(map(math.prod, self.shapes(*inputs))) * math.prod(self.weights.shape[1:])


class Dense(Linear):
    """Flatten from `axis` on, and multiply by `weights`, which is (outputs, inputs)."""

    axis: int

    def shapes(self, *inputs: Shape) -> list[Shape]:
        shape, takes = inputs[0], self.weights.shape[1]
        if (given := math.prod(shape[self.axis :])) != takes:
            raise ShapeError(
                f"Its weights take {takes:,} inputs, but the shape {shape} gives {given:,}."
            )
        return [(*shape[: self.axis], self.outputs)]


class Convolution(Linear):
    """Of each input, whose last axes are the channels and the window's.

    `weights` is (outputs, C / groups, *kernel).
    """

    window: Window
    groups: int

    def shapes(self, *inputs: Shape) -> list[Shape]:
        channels = self.weights.shape[1] * self.groups
        return [slid(self.window, shape, channels, self.outputs) for shape in inputs]


class Deconvolution(Linear):
    """Convolution's transpose. `weights` is (C, outputs / groups, *kernel)."""

    window: Window
    groups: int

    @property
    def outputs(self) -> int:
        return self.weights.shape[1] * self.groups

    def shapes(self, *inputs: Shape) -> list[Shape]:
        channels = self.weights.shape[0]
        return [slid(self.window, shape, channels, self.outputs, True) for shape in inputs]

    def scaled_weights(self) -> Array:
        channels, outputs, *kernel = self.weights.shape
        scale = np.broadcast_to(self.scale, self.outputs).reshape(self.groups, 1, outputs, 1)
        grouped = np.reshape(self.weights, (self.groups, channels // self.groups, outputs, -1))
        return np.reshape(grouped * scale, (channels, outputs, *kernel))

    def multiply_adds(self, *inputs: Shape) -> int:
        return sum(map(math.prod, inputs)) * math.prod(self.weights.shape[1:])


def slid(
    window: Window, shape: Shape, channels: int, outputs: int, transposed: bool = False
) -> Shape:
    """The shape after a convolution with `window`, or after its transpose."""
    axis = len(shape) - len(window.kernel) - 1
    if axis < 0 or shape[axis] != channels:
        raise ShapeError(
            f"Expected {channels} channels and {len(window.kernel)} spatial axes, "
            f"but found the shape {shape}."
        )
    size = shape[axis + 1 :]
    new_size = window.input_size(size) if transposed else window.output_size(size)
    if min((*size, *new_size), default=1) < 1:
        raise ShapeError(f"The input of size {size} is too small for {window}.")
    padded = (outputs, *window.padded(new_size)) if transposed else (channels, *window.padded(size))
    if math.prod(padded) > limits.BLOB_ELEMENTS:
        raise LimitError(
            f"A sample is padded to {padded}; the limit is {limits.BLOB_ELEMENTS:,} values."
        )
    return (*shape[:axis], outputs, *new_size)

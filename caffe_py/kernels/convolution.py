"""Convolution and its two gradients. The signatures are those of `columns`."""

from ..device import Array
from ..window import Window
from . import columns, kernel


@kernel
def convolve(
    x: Array, weights: Array, bias: Array | None, window: Window, groups: int, y: Array
) -> None:
    columns.convolve(x, weights, bias, window, groups, y)


@kernel
def convolve_transposed(y: Array, weights: Array, window: Window, groups: int, x: Array) -> None:
    columns.convolve_transposed(y, weights, window, groups, x)


@kernel
def add_weight_gradient(x: Array, y: Array, window: Window, groups: int, gradient: Array) -> None:
    columns.add_weight_gradient(x, y, window, groups, gradient)

"""A convolution that runs alone."""

from ....maths import columns
from ....maths.window import Window
from ....runtime.device import Array
from .. import convolution_calls
from ..calls import Queue


@columns.convolve.on("cpu")
def convolve(
    x: Array, weights: Array, bias: Array | None, window: Window, groups: int, y: Array
) -> None:
    with Queue() as queue:
        convolution_calls.convolve(queue, x, weights, bias, window, groups, y)


@columns.convolve_transposed.on("cpu")
def convolve_transposed(y: Array, weights: Array, window: Window, groups: int, x: Array) -> None:
    with Queue() as queue:
        convolution_calls.convolve_transposed(queue, y, weights, window, groups, x)


@columns.add_weight_gradient.on("cpu")
def add_weight_gradient(x: Array, y: Array, window: Window, groups: int, gradient: Array) -> None:
    with Queue() as queue:
        convolution_calls.add_weight_gradient(queue, x, y, window, groups, gradient)

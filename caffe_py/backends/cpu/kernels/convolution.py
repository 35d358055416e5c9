"""Convolution and its two gradients. `columns` defines them; 2-D float32 goes to tuned kernels."""

import math

import numpy as np

from ....maths import columns
from ....maths.window import Window
from ....runtime.device import Array
from .. import eager
from ..deconvolution import fills_gaps
from . import kernel


def _is_tuned(*arrays: Array) -> bool:
    return all(
        a.ndim == 4 and a.dtype == np.float32 and a.size and a.flags.c_contiguous for a in arrays
    )


def suits_phases(window: Window) -> bool:
    """The tuned deconvolution fills the gaps that stride and dilation leave with zero weights."""
    taps = math.prod(map(max, window.extent, window.stride))
    return set(window.stride) == {1} or taps <= 32 * math.prod(window.kernel)


@kernel
def convolve(
    x: Array, weights: Array, bias: Array | None, window: Window, groups: int, y: Array
) -> None:
    (eager if _is_tuned(x, y) else columns).convolve(x, weights, bias, window, groups, y)


@kernel
def convolve_transposed(y: Array, weights: Array, window: Window, groups: int, x: Array) -> None:
    tuned = _is_tuned(x, y) and suits_phases(window)
    if tuned and fills_gaps(window):
        tuned = bool(np.isfinite(y).all())
    (eager if tuned else columns).convolve_transposed(y, weights, window, groups, x)


@kernel
def add_weight_gradient(x: Array, y: Array, window: Window, groups: int, gradient: Array) -> None:
    (eager if _is_tuned(x, y) else columns).add_weight_gradient(x, y, window, groups, gradient)

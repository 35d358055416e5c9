"""Per-channel arithmetic.

Values are contiguous arrays of shape (outer, channels, inner). Coefficients are vectors of the same
dtype, with one entry per channel. An output may be the very array that is the first argument.
"""

import numpy as np

from ..runtime.device import Array, Shape, array_module
from ..runtime.kernels import Kernel


@Kernel
def affine(x: Array, center: Array, scale: Array, shift: Array, y: Array) -> None:
    y[...] = (x - center[:, None]) * scale[:, None] + shift[:, None]


@Kernel
def blend(
    a: Array, a_scale: Array, x: Array, center: Array, scale: Array, shift: Array, y: Array
) -> None:
    y[...] = a * a_scale[:, None] + (x - center[:, None]) * scale[:, None] + shift[:, None]


@Kernel
def moments(x: Array) -> tuple[Array, Array]:
    """Each channel's mean and biased variance."""
    count = max(x.shape[0] * x.shape[2], 1)
    mean = _totals(x, count)
    deviations = x - mean[:, None]
    return mean, _totals(deviations * deviations, count)


@Kernel
def sums(a: Array, x: Array, center: Array) -> tuple[Array, Array]:
    """For each channel, Σ a and Σ a·(x - center): the gradients of a shift and of a scale."""
    return _totals(a), _totals(a * (x - center[:, None]))


def _totals(values: Array, divisor: int = 1) -> Array:
    totals: Array = values.sum(axis=(0, 2), dtype=np.float64) / divisor
    return totals.astype(values.dtype)


@Kernel
def rectify(x: Array, slope: Array, ceiling: float, y: Array) -> None:
    """y = min(max(x, 0) + slope·min(x, 0), ceiling). NaN stays NaN."""
    xp = array_module(x)
    leaked = 0 + slope[:, None] * x  # adding 0 turns -0 into 0
    xp.minimum(xp.where(x < 0, leaked, x), ceiling, out=y)


@Kernel
def rectify_backward(dy: Array, x: Array, slope: Array, ceiling: float, dx: Array) -> None:
    """dx = dy times: `slope` up to x = 0, 1 above it, and 0 from `ceiling` on."""
    xp, (zero, one) = array_module(x), map(x.dtype.type, (0, 1))
    dx[...] = dy * xp.where(x >= ceiling, zero, xp.where(x > 0, one, slope[:, None]))


@Kernel
def normalize(
    x: Array, scale: Array, eps: float, axes: Shape, norm: Array, unit: Array, y: Array
) -> None:
    """Scale `x` to length 1 over `axes`, and then by `scale`, which may have a single entry."""
    norm[...] = np.sqrt((x * x).sum(axes, keepdims=True) + eps)
    unit[...] = x / norm
    y[...] = unit * scale[:, None]


@Kernel
def normalize_backward(
    dy: Array, scale: Array, axes: Shape, norm: Array, unit: Array, dx: Array
) -> None:
    """Caffe's rule, which is the derivative only if the scales are equal. Recipes rely on it."""
    dx[...] = (dy - unit * (dy * unit).sum(axes, keepdims=True)) / norm * scale[:, None]

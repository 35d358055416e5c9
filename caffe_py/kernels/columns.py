"""Convolution as matrix products over unfolded windows, for any rank, precision and device."""

import math
from collections.abc import Iterator

import numpy as np

from ..device import Array, Shape, array_module
from ..window import Window

_COLUMN_BUDGET = 1 << 24
"""Samples are unfolded together up to this many values."""


def unfold(x: Array, window: Window) -> Array:
    """Caffe's im2col: (N, C, *size) to (N, C, taps, *output size)."""
    xp = array_module(x)
    size = window.output_size(x.shape[2:])
    padded = xp.pad(x, [(0, 0), (0, 0), *((p, p) for p in window.pad)]) if any(window.pad) else x
    columns: Array = xp.empty((*x.shape[:2], math.prod(window.kernel), *size), x.dtype)
    for tap, cells in enumerate(_taps(window, size)):
        columns[:, :, tap] = padded[cells]
    return columns


def fold(columns: Array, window: Window, size: Shape) -> Array:
    """Caffe's col2im, the transpose of `unfold`: overlapping windows add up in (N, C, *size)."""
    padded_size = (n + 2 * p for n, p in zip(size, window.pad, strict=True))
    padded: Array = array_module(columns).zeros((*columns.shape[:2], *padded_size), columns.dtype)
    for tap, cells in enumerate(_taps(window, columns.shape[3:])):
        padded[cells] += columns[:, :, tap]
    inside = (slice(p, p + n) for n, p in zip(size, window.pad, strict=True))
    return padded[(slice(None), slice(None), *inside)]


def _taps(window: Window, size: Shape) -> Iterator[tuple[slice, ...]]:
    """For each kernel position, the cells of the padded input that it meets."""
    for position in np.ndindex(*window.kernel):
        axes = zip(position, window.dilation, window.stride, size, strict=True)
        cells = (slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in axes)
        yield (slice(None), slice(None), *cells)


def _chunks(y: Array, weights: Array, groups: int) -> Iterator[slice]:
    per_sample = math.prod((groups, *weights.shape[1:], *y.shape[2:]))
    step = max(_COLUMN_BUDGET // max(per_sample, 1), 1)
    return (slice(start, start + step) for start in range(0, len(y), step))


def _grouped(array: Array, groups: int, size: Shape) -> Array:
    return array.reshape(len(array), groups, -1, math.prod(size))


def convolve(
    x: Array, weights: Array, bias: Array | None, window: Window, groups: int, y: Array
) -> None:
    """Write the convolution of `x` (N, C, ...) with `weights` (O, C / groups, ...) to `y`."""
    filters = weights.reshape(groups, len(weights) // groups, -1)
    for chunk in _chunks(y, weights, groups):
        product = filters @ _grouped(unfold(x[chunk], window), groups, y.shape[2:])
        y[chunk] = product.reshape(y[chunk].shape)
    if bias is not None:
        y += bias.reshape(-1, *[1] * (y.ndim - 2))


def convolve_transposed(y: Array, weights: Array, window: Window, groups: int, x: Array) -> None:
    """Write to `x` the gradient of `convolve` for the output gradient `y`: a deconvolution."""
    filters = weights.reshape(groups, len(weights) // groups, -1).swapaxes(1, 2)
    for chunk in _chunks(y, weights, groups):
        columns = filters @ _grouped(y[chunk], groups, y.shape[2:])
        columns = columns.reshape(len(columns), x.shape[1], -1, *y.shape[2:])
        x[chunk] = fold(columns, window, x.shape[2:])


def add_weight_gradient(x: Array, y: Array, window: Window, groups: int, gradient: Array) -> None:
    """Add to `gradient` that of `convolve`'s weights, for input `x` and output gradient `y`."""
    for chunk in _chunks(y, gradient, groups):
        columns = _grouped(unfold(x[chunk], window), groups, y.shape[2:])
        products = _grouped(y[chunk], groups, y.shape[2:]) @ columns.swapaxes(2, 3)
        gradient += products.sum(axis=0).reshape(gradient.shape)

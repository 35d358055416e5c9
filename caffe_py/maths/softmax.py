"""The softmax and logistic functions, for NumPy and CuPy arrays."""

import math

import numpy as np

from ..runtime.chunks import in_chunks
from ..runtime.device import Array, array_module

_SHORT_AXIS = 100


def softmax(x: Array, axis: int, out: Array | None = None) -> Array:
    """exp(x - max) / Σ exp(x - max) along `axis`, in the contiguous `out` or a new array."""
    y: Array = array_module(x).empty(x.shape, x.dtype) if out is None else out
    if x.size:
        view = math.prod(x.shape[:axis]), x.shape[axis], -1
        in_chunks(_softmax, x.reshape(view), y.reshape(view))
    return y


def _softmax(x: Array, y: Array) -> None:
    """Along the middle of three axes."""
    xp, (outer, classes, inner) = array_module(x), x.shape
    if inner == 1 and outer > 1 and classes < _SHORT_AXIS:
        # Reducing over a short last axis costs a call per row, so the outer axis goes last.
        turned = x.swapaxes(0, 2).copy()
        _softmax(turned, turned)
        y[...] = turned.swapaxes(0, 2)
    else:
        xp.subtract(x, x.max(1, keepdims=True), out=y)
        xp.exp(y, out=y)
        y /= y.sum(1, keepdims=True)


def through_softmax(dy: Array, y: Array, axis: int) -> Array:
    """The gradient of the softmax's input, from its output `y` and the gradient of that."""
    dx: Array = dy - (dy * y).sum(axis, keepdims=True)
    dx *= y
    return dx


def sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):
        y: Array = 1 / (1 + np.exp(-x))
    return y


def softplus(x: Array) -> Array:
    """log(1 + exp(x))."""
    y: Array = np.maximum(x, 0) + _softplus_excess(x)
    return y


def logistic_loss(x: Array, targets: Array) -> Array:
    """-t·log p - (1 - t)·log(1 - p), for p = sigmoid(x) and the targets t."""
    terms: Array = x * ((x >= 0) - targets) + _softplus_excess(x)
    return terms


def _softplus_excess(x: Array) -> Array:
    """log(1 + exp(-|x|)). NumPy's log1p uses no vectors, so this corrects log for the rounding."""
    small = np.exp(-np.abs(x))
    rounded = 1 + small
    excess: Array = np.log(rounded) + (small - (rounded - 1)) / rounded
    return excess

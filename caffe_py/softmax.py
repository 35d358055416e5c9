"""The softmax and logistic functions, for NumPy and CuPy arrays."""

from .device import Array, array_module

_SHORT_AXIS = 100


def softmax(x: Array, axis: int) -> Array:
    """exp(x - max) / Σ exp(x - max) along `axis`, as a new contiguous array."""
    xp = array_module(x)
    axis %= x.ndim
    # Reducing over a short last axis costs a call per row, so such an axis goes first.
    work_axis = 0 if axis == x.ndim - 1 and x.shape[axis] < _SHORT_AXIS else axis
    y = xp.moveaxis(x, axis, work_axis).copy()
    if y.size:
        y -= y.max(work_axis, keepdims=True)
        xp.exp(y, out=y)
        y /= y.sum(work_axis, keepdims=True)
    result: Array = xp.ascontiguousarray(xp.moveaxis(y, work_axis, axis))
    return result


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)), in BVLC Caffe's form, which cannot overflow."""
    y: Array = 0.5 * array_module(x).tanh(0.5 * x) + 0.5
    return y

"""Per-channel arithmetic. Sums are taken in float64, as on the CPU."""

import numpy as np

from ...runtime.device import Array
from .launch import launch


def affine(x: Array, center: Array, scale: Array, shift: Array, y: Array) -> None:
    _map("affine", len(scale), x, center, scale, shift, y)


def blend(
    a: Array, a_scale: Array, x: Array, center: Array, scale: Array, shift: Array, y: Array
) -> None:
    _map("blend", len(scale), a, a_scale, x.reshape(a.shape), center, scale, shift, y)


def moments(x: Array) -> tuple[Array, Array]:
    count = max(x.shape[0] * x.shape[2], 1)
    mean = _totals(x, count)
    deviations = x - mean[:, None]
    return mean, _totals(deviations * deviations, count)


def sums(a: Array, x: Array, center: Array) -> tuple[Array, Array]:
    return _totals(a), _totals(a * (x.reshape(a.shape) - center.reshape(a.shape[1], 1)))


def rectify(x: Array, slope: Array, ceiling: float, y: Array) -> None:
    _map("rectify", len(slope), x, slope, float(ceiling), y)


def rectify_backward(dy: Array, x: Array, slope: Array, ceiling: float, dx: Array) -> None:
    _map("rectify_backward", len(slope), dy, x.reshape(dy.shape), slope, float(ceiling), dx)


def _map(name: str, channels: int, values: Array, *others: Array | float) -> None:
    sizes = values.size, channels, values.shape[2]
    launch(f"channels.{name}", values.dtype, values.size, *sizes, values, *others)


def _totals(values: Array, divisor: int = 1) -> Array:
    totals: Array = values.sum(axis=(0, 2), dtype=np.float64) / divisor
    return totals.astype(values.dtype)

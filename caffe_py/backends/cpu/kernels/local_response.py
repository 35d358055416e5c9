"""Local response normalisation across the channels of contiguous (N, C, pixels) arrays."""

import numpy as np

from ....runtime.compilation import jit
from ....runtime.device import Array
from ....runtime.threads import parallel_for
from . import kernel


@jit
def _damping(base: Array, beta: float, out: Array) -> None:
    """base^-beta. The usual exponent takes two square roots, which vectorise."""
    if beta == 0.75:
        for i in range(len(out)):
            root = np.sqrt(base[i])
            out[i] = np.float32(1) / (root * np.sqrt(root))
    else:
        for i in range(len(out)):
            out[i] = base[i] ** -beta


@kernel
def local_response(
    x: Array, size: int, alpha: float, beta: float, k: float, base: Array, y: Array
) -> None:
    """base = k + alpha·mean(x²) over `size` channels, zero-padded, and y = x·base^-beta."""
    constants = np.array([alpha / size, beta, k], x.dtype)
    planes = x.shape[0] * x.shape[1]
    parallel_for(_forward, planes, x, size // 2, constants, base, y, work=x.size * size)


@jit
def _forward(
    start: int, stop: int, x: Array, reach: int, constants: Array, base: Array, y: Array
) -> None:
    weight, beta, k = constants
    _, channels, pixels = x.shape
    for plane in range(start, stop):
        n, c = divmod(plane, channels)
        for i in range(pixels):
            base[n, c, i] = k
        for other in range(max(c - reach, 0), min(c + reach + 1, channels)):
            for i in range(pixels):
                base[n, c, i] += weight * x[n, other, i] * x[n, other, i]
        _damping(base[n, c], beta, y[n, c])
        for i in range(pixels):
            y[n, c, i] *= x[n, c, i]


@kernel
def local_response_backward(
    dy: Array, x: Array, base: Array, size: int, alpha: float, beta: float, dx: Array
) -> None:
    """dx = dy·base^-beta - 2·alpha·beta·x·mean(dy·x·base^(-beta - 1)). `dx` may be `dy`."""
    constants = np.array([2 * alpha * beta / size, beta], x.dtype)
    parallel_for(_backward, len(x), dy, x, base, size // 2, constants, dx, work=x.size * size)


@jit
def _backward(
    start: int, stop: int, dy: Array, x: Array, base: Array, reach: int, constants: Array, dx: Array
) -> None:
    weight, beta = constants
    _, channels, pixels = x.shape
    direct, through_base = np.empty(pixels, x.dtype), np.empty((channels, pixels), x.dtype)
    for n in range(start, stop):
        for c in range(channels):
            _damping(base[n, c], beta, direct)
            for i in range(pixels):
                direct[i] *= dy[n, c, i]
                through_base[c, i] = weight * direct[i] * x[n, c, i] / base[n, c, i]
            for i in range(pixels):
                dx[n, c, i] = direct[i]
        for c in range(channels):
            for other in range(max(c - reach, 0), min(c + reach + 1, channels)):
                for i in range(pixels):
                    dx[n, c, i] -= x[n, c, i] * through_base[other, i]

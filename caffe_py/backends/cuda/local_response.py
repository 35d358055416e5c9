"""Local response normalisation across channels."""

from ...runtime.device import Array, array_module
from .launch import launch


def local_response(
    x: Array, size: int, alpha: float, beta: float, k: float, base: Array, y: Array
) -> None:
    base[...] = k + alpha / size * _sum_neighbours(x * x, size)
    y[...] = x * base**-beta


def local_response_backward(
    dy: Array, x: Array, base: Array, size: int, alpha: float, beta: float, dx: Array
) -> None:
    direct = dy * base**-beta
    dx[...] = direct - 2 * alpha * beta / size * x * _sum_neighbours(direct * x / base, size)


def _sum_neighbours(x: Array, size: int) -> Array:
    y: Array = array_module(x).empty(x.shape, x.dtype)
    launch("local_response.sum_neighbours", x.dtype, x.size, x.size, *x.shape[1:], size // 2, x, y)
    return y

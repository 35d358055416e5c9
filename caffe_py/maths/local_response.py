"""Local response normalisation of contiguous (N, C, H, W) arrays."""

from typing import NamedTuple

from ..runtime.device import Array, array_module
from ..runtime.kernels import Kernel
from .pooling import average_pool
from .window import Window


class Response(NamedTuple):
    size: int
    alpha: float
    beta: float
    k: float
    across_channels: bool


@Kernel
def local_response(x: Array, rule: Response, base: Array, y: Array) -> None:
    base[...] = rule.k + rule.alpha * _mean_nearby(x * x, rule)
    array_module(x).multiply(x, base**-rule.beta, out=y)


@Kernel
def local_response_backward(dy: Array, x: Array, base: Array, rule: Response, dx: Array) -> None:
    """`dx` may be `dy`."""
    direct = dy * base**-rule.beta
    dx[...] = direct - 2 * rule.alpha * rule.beta * x * _mean_nearby(direct * x / base, rule)


def _mean_nearby(values: Array, rule: Response) -> Array:
    """Over `size` channels or a square of that side, zero-padded. This is its own transpose."""
    xp, (n, c, h, w) = array_module(values), values.shape
    planes = values.reshape(n, 1, c, h * w) if rule.across_channels else values
    down, across = rule.size, 1 if rule.across_channels else rule.size
    window = Window((down, across), (1, 1), (down // 2, across // 2), (1, 1))
    mean: Array = xp.empty_like(planes)
    average_pool(planes, window, xp.full(planes.shape[2:], down * across, values.dtype), mean)
    return mean.reshape(values.shape)

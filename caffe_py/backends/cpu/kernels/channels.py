"""Per-channel arithmetic, with few passes over memory."""

import numpy as np

from ....maths import channels
from ....runtime.chunks import in_chunks
from ....runtime.compilation import jit, jit_part, jit_sums
from ....runtime.device import Array, Shape
from ....runtime.pixels import has_channels_last
from ....runtime.threads import parallel_for
from .. import chains
from ..calls import Queue

_RUN = 1024
"""Sums over this many values keep the values' precision and vector width. Longer are float64."""


def _planes(*arrays: Array) -> list[Array]:
    """Each in the first's shape, a row per plane, so that no loop can overrun any of them."""
    outer, channels, inner = arrays[0].shape
    return [array.reshape(outer * channels, inner) for array in arrays]


@jit_part
def _carry(source: Array, target: Array, plane: int) -> None:
    """Copy a plane, to be updated in place: a loop whose two arrays overlap loses its vectors."""
    if source.ctypes.data != target.ctypes.data:
        for i in range(source.shape[1]):
            target[plane, i] = source[plane, i]


@channels.affine.on("cpu")
def affine(x: Array, center: Array, scale: Array, shift: Array, y: Array) -> None:
    x, y = _planes(x, y)
    parallel_for(_affine, len(x), x, center, scale, shift, y, work=x.size)


@jit
def _affine(
    start: int, stop: int, x: Array, center: Array, scale: Array, shift: Array, y: Array
) -> None:
    for p in range(start, stop):
        c = p % len(scale)
        origin, factor, offset = center[c], scale[c], shift[c]
        _carry(x, y, p)
        for i in range(y.shape[1]):
            y[p, i] = (y[p, i] - origin) * factor + offset


@channels.blend.on("cpu")
def blend(
    a: Array, a_scale: Array, x: Array, center: Array, scale: Array, shift: Array, y: Array
) -> None:
    a, x, y = _planes(a, x, y)
    parallel_for(_blend, len(a), a, a_scale, x, center, scale, shift, y, work=a.size)


@jit
def _blend(
    start: int,
    stop: int,
    a: Array,
    a_scale: Array,
    x: Array,
    center: Array,
    scale: Array,
    shift: Array,
    y: Array,
) -> None:
    for p in range(start, stop):
        c = p % len(scale)
        gain, origin, factor, offset = a_scale[c], center[c], scale[c], shift[c]
        _carry(a, y, p)
        for i in range(y.shape[1]):
            y[p, i] = y[p, i] * gain + (x[p, i] - origin) * factor + offset


@channels.moments.on("cpu")
def moments(x: Array) -> tuple[Array, Array]:
    if has_channels_last(x):
        maps = chains.Maps(x.shape[1])
        with Queue() as queue:
            maps.standardize(queue, x[..., np.newaxis], 1.0)
        return maps.moments
    mean, variance = np.empty((2, x.shape[1]), x.dtype)
    parallel_for(_moments, len(mean), x, mean, variance, work=2 * x.size)
    return mean, variance


@jit_sums
def _moments(start: int, stop: int, x: Array, mean: Array, variance: Array) -> None:
    count = max(x.shape[0] * x.shape[2], 1)
    for c in range(start, stop):
        total = squares = 0.0
        for n in range(x.shape[0]):
            for i in range(x.shape[2]):  # all in float64: an error here is one in every deviation
                total += x[n, c, i]
        mean[c] = total / count
        center = mean[c]
        for n in range(x.shape[0]):
            for first in range(0, x.shape[2], _RUN):
                run = x.dtype.type(0)
                for i in range(min(_RUN, x.shape[2] - first)):
                    deviation = x[n, c, np.uintp(first + i)] - center
                    run += deviation * deviation
                squares += run
        variance[c] = squares / count


@channels.sums.on("cpu")
def sums(a: Array, x: Array, center: Array) -> tuple[Array, Array]:
    if has_channels_last(a):
        maps = chains.Maps(a.shape[1], (center, 1.0, 0.0, *chains.UNCHANGED))
        with Queue() as queue:
            maps.add_up(queue, x[..., np.newaxis], a[..., np.newaxis])
        return maps.sums
    plain, weighted = np.empty((2, a.shape[1]), a.dtype)
    x, center = x.reshape(a.shape), center.reshape(plain.shape)
    parallel_for(_sums, len(plain), a, x, center, plain, weighted, work=2 * a.size)
    return plain, weighted


@jit_sums
def _sums(
    start: int, stop: int, a: Array, x: Array, center: Array, plain: Array, weighted: Array
) -> None:
    for c in range(start, stop):
        total = products = 0.0
        origin = center[c]
        for n in range(a.shape[0]):
            for first in range(0, a.shape[2], _RUN):
                run = weighted_run = a.dtype.type(0)
                for i in range(min(_RUN, a.shape[2] - first)):
                    cell = np.uintp(first + i)
                    run += a[n, c, cell]
                    weighted_run += a[n, c, cell] * (x[n, c, cell] - origin)
                total += run
                products += weighted_run
        plain[c], weighted[c] = total, products


@channels.rectify.on("cpu")
def rectify(x: Array, slope: Array, ceiling: float, y: Array) -> None:
    x, y = _planes(x, y)
    parallel_for(_rectify, len(x), x, slope, x.dtype.type(ceiling), y, work=x.size)


@jit
def _rectify(start: int, stop: int, x: Array, slope: Array, ceiling: float, y: Array) -> None:
    zero = x.dtype.type(0)
    for p in range(start, stop):
        leak = slope[p % len(slope)]
        _carry(x, y, p)
        for i in range(y.shape[1]):
            value = y[p, i]
            value = zero + leak * value if value < zero else value
            y[p, i] = ceiling if value > ceiling else value


@channels.rectify_backward.on("cpu")
def rectify_backward(dy: Array, x: Array, slope: Array, ceiling: float, dx: Array) -> None:
    dy, x, dx = _planes(dy, x, dx)
    parallel_for(_rectify_backward, len(x), dy, x, slope, x.dtype.type(ceiling), dx, work=x.size)


@jit
def _rectify_backward(
    start: int, stop: int, dy: Array, x: Array, slope: Array, ceiling: float, dx: Array
) -> None:
    zero, one = x.dtype.type(0), x.dtype.type(1)
    for p in range(start, stop):
        leak = slope[p % len(slope)]
        _carry(dy, dx, p)
        for i in range(dx.shape[1]):
            factor = one if x[p, i] > zero else leak
            dx[p, i] *= zero if x[p, i] >= ceiling else factor


@channels.normalize.on("cpu")
def normalize(
    x: Array, scale: Array, eps: float, axes: Shape, norm: Array, unit: Array, y: Array
) -> None:
    def run(x: Array, norm: Array, unit: Array, y: Array) -> None:
        np.sqrt(np.square(x, out=unit).sum(axes, keepdims=True) + eps, out=norm)
        np.multiply(np.divide(x, norm, out=unit), scale[:, None], out=y)

    in_chunks(run, x, norm, unit, y)


@channels.normalize_backward.on("cpu")
def normalize_backward(
    dy: Array, scale: Array, axes: Shape, norm: Array, unit: Array, dx: Array
) -> None:
    def run(dy: Array, norm: Array, unit: Array, dx: Array) -> None:
        along = dy * unit
        np.multiply(unit, along.sum(axes, keepdims=True), out=along)
        np.subtract(dy, along, out=dx)
        dx /= norm
        dx *= scale[:, None]

    in_chunks(run, dy, norm, unit, dx)

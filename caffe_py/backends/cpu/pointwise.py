"""Lowers the operators that keep their input's shape."""

import math
from collections.abc import Sequence

import numpy as np

from ...maths.window import Window
from ...plan import ops
from ...plan.graph import Step
from ...runtime.device import Array, Shape
from . import elementwise, windows
from .copies import copy, reshape, with_even_pixels
from .elementwise import Coefficients, Rows
from .epilogue import Epilogue, epilogue_for, padded_table, per_channel
from .program import Builder, ceil_div
from .target import LANES
from .tasks import Buffer, Pointer, constant
from .views import View, channels_last, row_major

_FLAT_ROW = 256

FUNCTIONS = {"sigmoid": elementwise.SIGMOID, "tanh": elementwise.TANH}
_OPERATIONS = {"sum": elementwise.SUM, "product": elementwise.PRODUCT, "max": elementwise.MAX}


def _image_shape(shape: Shape) -> Shape:
    return shape if len(shape) == 4 else (*(*shape, 1, 1)[:2], math.prod(shape[2:]), 1)


def _pixels(builder: Builder, x: View) -> tuple[Pointer, int]:
    """Where the channels of each pixel start, and the step to the next."""
    image = with_even_pixels(builder, reshape(builder, x, _image_shape(x.shape)))
    return image.at, image.pixel_step or 0


def _flat(builder: Builder, x: View) -> tuple[Pointer, int]:
    """All values in Caffe's order, with room for whole rows."""
    room = Buffer(ceil_div(x.count, _FLAT_ROW) * _FLAT_ROW)
    return copy(builder, x, row_major(x.shape, room)).at, _FLAT_ROW


def _rows(builder: Builder, x: View, by_channel: bool) -> tuple[Rows, View]:
    """`x` as rows, and a new output for them."""
    if by_channel or len(x.shape) == 4:
        y = channels_last(_image_shape(x.shape))
        rows = Rows(*_pixels(builder, x), y.at, y.strides[3], x.count // y.shape[1], y.shape[1])
        return rows, reshape(builder, y, x.shape)
    count = ceil_div(x.count, _FLAT_ROW)
    y = row_major(x.shape, Buffer(count * _FLAT_ROW))
    return Rows(*_flat(builder, x), y.at, _FLAT_ROW, count, _FLAT_ROW), y


def _has_slopes(activation: ops.Activation | None) -> bool:
    return activation is not None and np.ndim(activation.slope) > 0


def affine(builder: Builder, step: Step, x: View) -> View:
    """An Affine or an Activation, with what was fused into it."""
    op = step.op
    maps = [op, *step.affines] if isinstance(op, ops.Affine) else [ops.Affine()]
    scales, shifts = [each.scale for each in maps], [each.shift for each in maps]
    activation = op if isinstance(op, ops.Activation) else step.activation
    is_picture = len(x.shape) == 4 and x.shape[1] < 8 and x.strides[3] == 1 and x.shape[3] >= LANES
    if is_picture and not _has_slopes(activation):
        return _affine_by_plane(builder, x, scales, shifts, activation)
    rows, y = _rows(builder, x, _has_slopes(activation) or any(map(np.ndim, scales + shifts)))
    tables = Coefficients(
        _table(scales, rows.size), _table(shifts, rows.size), 1, len(maps), rows.size
    )
    elementwise.affine(builder, [(rows, tables)], epilogue_for(activation, rows.size))
    return y


def _table(values: Sequence[Array | float], size: int) -> Pointer:
    rows = np.array([np.broadcast_to(value, size) for value in values])
    return constant(padded_table(rows, rows.size))


def _affine_by_plane(
    builder: Builder,
    x: View,
    scales: Sequence[Array | float],
    shifts: Sequence[Array | float],
    activation: ops.Activation | None,
) -> View:
    """A picture's three channels would leave most of each vector empty."""
    (n, c, h, w), y = x.shape, row_major(x.shape)
    parts = []
    for channel in range(c):
        scale, shift = (
            _table([np.broadcast_to(value, c)[channel] for value in values], LANES)
            for values in (scales, shifts)
        )
        tables = Coefficients(scale, shift, 0, len(scales), LANES)
        for image in range(n):
            source, target = (view.part((image, channel, 0, 0), (1, 1, h, w)) for view in (x, y))
            parts.append((Rows(source.at, x.strides[2], target.at, w, h, w), tables))
    elementwise.affine(builder, parts, epilogue_for(activation, w))
    return y


def function(builder: Builder, op: ops.Function, x: View) -> View:
    rows, y = _rows(builder, x, by_channel=False)
    elementwise.squash(builder, rows, FUNCTIONS[op.name])
    return y


def eltwise(
    builder: Builder, op: ops.Eltwise, activation: ops.Activation | None, *xs: View
) -> View:
    by_channel = _has_slopes(activation) or len(xs[0].shape) == 4
    y, factors = xs[0], op.coefficients or (1.0,) * len(xs)
    for index, x in enumerate(xs[1:], 1):
        rows, y = _rows(builder, y, by_channel)
        other = _pixels(builder, x) if by_channel else _flat(builder, x)
        pair = float(factors[0] if index == 1 else 1), float(factors[index])
        epilogue = epilogue_for(activation if index == len(xs) - 1 else None, rows.size)
        is_later_max = op.operation == "max" and index > 1
        operation = elementwise.LATER_MAX if is_later_max else _OPERATIONS[op.operation]
        elementwise.combine(builder, rows, other, operation, pair, epilogue)
    return y


def channel_product(builder: Builder, x: View, factors: View) -> View:
    """Each image's channels times that image's factors, as in squeeze-and-excitation."""
    (rows, y), (scales, step) = _rows(builder, x, by_channel=True), _pixels(builder, factors)
    count, no_shift = rows.count // x.shape[0], per_channel(0.0, rows.size)
    parts = [
        (
            rows._replace(
                x=rows.x + image * count * rows.x_step,
                y=rows.y + image * count * rows.y_step,
                count=count,
            ),
            Coefficients(scales + image * step, no_shift, 1),
        )
        for image in range(x.shape[0])
    ]
    elementwise.affine(builder, parts, Epilogue())
    return y


def softmax(builder: Builder, op: ops.Softmax, x: View) -> View:
    order = [axis for axis in range(len(x.shape)) if axis != op.axis] + [op.axis]
    moved, size = x.transposed(order), x.shape[op.axis]
    rows = reshape(builder, moved, (x.count // size, size))
    if rows.strides[1] != 1:
        rows = copy(builder, rows, row_major(rows.shape))
    y = elementwise.softmax(builder, rows.at, rows.strides[0], *rows.shape)
    return row_major(moved.shape, y.buffer).transposed([order.index(i) for i in range(len(order))])


def normalize(builder: Builder, op: ops.Normalize, x: View) -> View:
    rows, y = _rows(builder, x, by_channel=True)
    elementwise.normalize(builder, rows, per_channel(op.scale, rows.size), float(op.eps))
    return y


def local_response(builder: Builder, op: ops.LocalResponse, x: View) -> View:
    x = with_even_pixels(builder, x)
    means = None
    if not op.across_channels:
        squares = eltwise(builder, ops.Eltwise("product"), None, x, x)
        window = Window((op.size,) * 2, (1, 1), (op.size // 2,) * 2, (1, 1))
        means = _pixels(builder, windows.pool(builder, squares, windows.AVERAGE, window, x.shape))
    rows, y = _rows(builder, x, by_channel=True)
    elementwise.local_response(builder, rows, op.size, float(op.alpha), float(op.k), means)
    return y

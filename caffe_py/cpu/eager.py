"""One convolution at a time on the tuned kernels, in Caffe's layout: for training, and for replays.

Programs are kept by shape. Weights change between calls, so they are packed for each one.
"""

import functools

import numpy as np

from ..device import Array, Shape
from ..window import Window
from . import contraction, convolution
from .contraction import Contraction, Panels
from .copies import copy, reshape
from .deconvolution import deconvolve, phase_weights
from .epilogue import Epilogue
from .filters import Filters, Form
from .program import Builder, Program, ceil_div, shared_zeros
from .tasks import Pointer
from .threads import get_num_threads
from .views import View, offsets, row_major

_PROGRAMS_KEPT = 512


def convolve(
    x: Array, weights: Array, bias: Array | None, window: Window, groups: int, y: Array
) -> None:
    filters = Filters(weights, groups, bias=0.0 if bias is None else bias)
    _run(x, filters, window, False, y)


def convolve_transposed(y: Array, weights: Array, window: Window, groups: int, x: Array) -> None:
    _run(y, Filters(phase_weights(weights, window, groups), groups), window, True, x)


def _run(x: Array, filters: Filters, window: Window, transposed: bool, y: Array) -> None:
    shapes = (x.shape, filters.weights.shape, y.shape)
    program, forms = _convolution(*shapes, window, filters.groups, transposed, get_num_threads())
    program.run(x, y, *map(filters.pack, forms))


class _Placeholder(Filters):
    """Filters whose packed forms are given with each run."""

    is_packed_for_each_run = True

    def __init__(self, builder: Builder, shape: Shape, groups: int) -> None:
        super().__init__(np.broadcast_to(np.float32(0), shape), groups)
        self._builder = builder
        self.forms: list[Form] = []

    def packed(self, form: Form) -> Pointer:
        self.forms.append(form)
        return Pointer(self._builder.external())


@functools.lru_cache(_PROGRAMS_KEPT)
def _convolution(
    x_shape: Shape,
    weights_shape: Shape,
    y_shape: Shape,
    window: Window,
    groups: int,
    transposed: bool,
    threads: int,
) -> tuple[Program, list[Form]]:
    builder = Builder()
    x, y = row_major(x_shape, builder.external()), row_major(y_shape, builder.external())
    filters = _Placeholder(builder, weights_shape, groups)
    apply = deconvolve if transposed else convolution.convolve
    copy(builder, apply(builder, x, filters, window, y_shape), y)
    return builder.build(), filters.forms


def add_weight_gradient(x: Array, y: Array, window: Window, groups: int, gradient: Array) -> None:
    program, shape = _weight_gradient(x.shape, y.shape, window, groups, get_num_threads())
    partial_sums = np.empty(shape, np.float32)
    program.run(x, y, partial_sums)
    sums = partial_sums.sum(axis=1)[..., : len(gradient) // groups]
    gradient += sums.swapaxes(1, 2).reshape(gradient.shape)


@functools.lru_cache(_PROGRAMS_KEPT)
def _weight_gradient(
    x_shape: Shape, y_shape: Shape, window: Window, groups: int, threads: int
) -> tuple[Program, Shape]:
    """The same product with other roles: its rows are the weights, and it sums over the pixels.

    The result, (groups, parts of the batch, weights of a filter, outputs), is summed over parts.
    """
    builder = Builder()
    x, y = row_major(x_shape, builder.external()), row_major(y_shape, builder.external())
    (n, outputs, h, w), channels = y_shape, x_shape[1] // groups
    outputs //= groups
    x = convolution.padded_for(builder, x, window, (h, w), planar=True)
    (image_step, *pixel_steps), tap_steps = convolution.window_offsets(x, window)
    rows = channels * window.kernel[0] * window.kernel[1]
    # Each part costs a sum of the result's size, so it has to cover enough pixels.
    together = next(k for k in range(1, n + 1) if n % k == 0 and (k * h * w >= 512 or k == n))
    width = contraction.panel_width(outputs)
    parts, panels, depth = n // together, ceil_div(outputs, width), together * h * w
    sums = row_major((groups, parts, rows, panels * width), builder.external())
    by_part = reshape(builder, y, (parts, together, groups, outputs, h * w))
    packed = row_major((groups, parts, panels, together, h * w, width))
    _pack_gradients(builder, by_part, packed)
    for group in range(groups):
        product = Contraction(
            x=x.at + group * channels * x.strides[1],
            rows=offsets((channels, *window.kernel), (x.strides[1], *tap_steps)),
            taps=offsets((together, h, w), (image_step, *pixel_steps)),
            x_group_step=together * image_step,
            row_count=rows,
            weights=Panels(packed.at + group * packed.strides[0], parts, panels, depth, width),
            bias=shared_zeros(parts * panels * width),
            y=sums.at + group * sums.strides[0],
            y_row_step=sums.strides[2],
            y_group_step=sums.strides[1],
            epilogue=Epilogue(),
        )
        contraction.contract(builder, product)
    return builder.build(), sums.shape


def _pack_gradients(builder: Builder, y: View, packed: View) -> None:
    """(parts, samples, groups, outputs, pixels) into panels. Unused columns hold anything."""
    parts, samples, groups, outputs, pixels = y.shape
    width = packed.shape[-1]
    whole, rest = divmod(outputs, width)
    for first, panels, columns in ((0, whole, width), (whole, 1, rest)):
        if panels and columns:
            source = y.sliced(3, first * width, panels * columns)
            source = reshape(builder, source, (parts, samples, groups, panels, columns, pixels))
            target = packed.sliced(2, first, panels).sliced(5, 0, columns)
            copy(builder, source.transposed((2, 0, 3, 1, 5, 4)), target)

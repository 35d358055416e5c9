"""Convolutions of arrays, on the tuned kernels: for training, and for replays.

Only 2-D float32 is tuned. Weights change between calls, so each call packs them.
"""

import math

import numpy as np

from ...maths import columns
from ...maths.window import Window
from ...runtime.device import Array, Shape
from ..buffers import round_up
from ..deconvolution import deconvolve, fills_gaps, phase_weights
from ..views import View
from ..workspace import current_workspace
from . import calls, convolution, depthwise, weight_gradient, window_gradients
from .calls import Queue, are_tuned
from .copies import clear
from .filters import ChangingFilters, Filters, Form, ReversedFilters
from .program import ProgramBuilder
from .target import LANES


def _suits_phases(queue: Queue, window: Window, y: Array) -> bool:
    """The tuned deconvolution fills the gaps that stride and dilation leave with zero weights."""
    taps = math.prod(map(max, window.extent, window.stride))
    is_dense = set(window.stride) == {1} or taps <= 32 * math.prod(window.kernel)
    if not (is_dense and fills_gaps(window)):
        return is_dense
    queue.flush()
    return bool(np.isfinite(y).all())


def _is_depthwise(weights: Array, groups: int) -> bool:
    return groups > 1 and weights.shape[:2] == (groups, 1)


def convolve(
    queue: Queue,
    x: Array,
    weights: Array,
    bias: Array | None,
    window: Window,
    groups: int,
    y: Array,
) -> None:
    if are_tuned(x, y):
        _add(
            queue, x, Filters(weights, groups, bias=0.0 if bias is None else bias), window, False, y
        )
    else:
        queue.flush()
        columns.convolve.body(x, weights, bias, window, groups, y)


def convolve_transposed(
    queue: Queue, y: Array, weights: Array, window: Window, groups: int, x: Array
) -> None:
    if are_tuned(x, y) and _is_depthwise(weights, groups) and window.stride != (1, 1):
        taps = Filters(weights, groups).table(Form("taps")).reshape(-1, round_up(groups, LANES))
        queue.add(window_gradients.depthwise_transposed, y, taps, x, window)
    elif are_tuned(x, y) and (window.kernel, window.pad, groups) == ((1, 1), (0, 0), 1):
        reached = x[:, :, :: window.stride[0], :: window.stride[1]]
        if reached.size < x.size:
            queue.add(clear, x)
        _add(queue, y, Filters(weights.swapaxes(0, 1)), Window.whole((1, 1)), True, reached)
    elif are_tuned(x, y) and (window.stride, groups) == ((1, 1), 1):
        _add(queue, y, ReversedFilters(weights), window, True, x)
    elif are_tuned(x, y) and _suits_phases(queue, window, y):
        _add(queue, y, Filters(phase_weights(weights, window, groups), groups), window, True, x)
    else:
        queue.flush()
        columns.convolve_transposed.body(y, weights, window, groups, x)


def _add(
    queue: Queue, x: Array, filters: Filters, window: Window, transposed: bool, y: Array
) -> None:
    """Looking at the weights takes a pass over them, so it is done only where it matters."""
    shape = filters.weights.shape
    may_tile = min(shape[2:]) > 1 and shape[1] >= 8 and (transposed or window.stride == (1, 1))
    shortcuts = (may_tile or filters.is_depthwise) and filters.allow_shortcuts
    forms = ChangingFilters.forms(filters.is_depthwise, shortcuts)
    tables = map(filters.table, forms)
    uses_bfloat16 = current_workspace().uses_bfloat16 and not transposed
    queue.add(
        _lower, x, y, shape, filters.groups, window, transposed, shortcuts, uses_bfloat16, *tables
    )


def _lower(
    builder: ProgramBuilder,
    x: View,
    y: View,
    shape: Shape,
    groups: int,
    window: Window,
    transposed: bool,
    shortcuts: bool,
    uses_bfloat16: bool,
    *tables: View,
) -> None:
    builder.uses_bfloat16 = uses_bfloat16
    filters = ChangingFilters(builder, shape, groups, shortcuts, tables)

    def apply(window: Window, shape: Shape) -> View:
        home = y if y.pixel_step else None
        return convolution.convolve(builder, x, filters, window, shape, home=home)

    if transposed:
        calls.deliver(builder, deconvolve(builder, apply, groups, window, y.shape), y)
    else:
        calls.deliver(builder, apply(window, y.shape), y)


def add_weight_gradient(
    queue: Queue, x: Array, y: Array, window: Window, groups: int, gradient: Array
) -> None:
    if not are_tuned(x, y):
        queue.flush()
        columns.add_weight_gradient.body(x, y, window, groups, gradient)
    elif _is_depthwise(gradient, groups) and depthwise.is_usual(window):
        parts = min(len(y) * y.shape[2], 16)
        sums = np.zeros((parts, 9, round_up(groups, LANES)), np.float32)
        queue.add(depthwise.add_weight_gradient, x, y, sums, window)
        filters = gradient.reshape(groups, 9)
        queue.afterwards(lambda: np.add(filters, sums.sum(0)[:, :groups].T, out=filters))
    else:
        weight_gradient.add_weight_gradient(queue, x, y, window, groups, gradient)

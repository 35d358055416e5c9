"""Windows that slide over each channel alone: depthwise convolution and pooling."""

from typing import NamedTuple

from ...maths.window import LOWEST, Window
from ...runtime.device import Shape
from ..buffers import Pointer, ceil_div, shared_zeros
from ..epilogue import Epilogue
from ..views import WINDOW_METHODS, Axis, View, axes_of
from . import depthwise
from .copies import channels_last
from .depthwise import Taps
from .epilogue import finish
from .program import ProgramBuilder
from .simd import Vector, at_least, fma, load, store
from .target import LANES
from .tasks import Call, inline, variants

WEIGHTED, MAX, AVERAGE, AVERAGE_INSIDE = range(len(WINDOW_METHODS))
NO_TAPS = Taps(shared_zeros(1), 0, shared_zeros(1), Epilogue())


class _Slide(NamedTuple):
    method: int
    taps: Taps
    x: Pointer
    image_step: int
    down: Axis
    across: Axis
    channels: int
    y: Pointer
    y_step: int
    lines: int
    lines_per_task: int


class _Span(NamedTuple):
    """The taps of one axis that meet the image, from input cell `start` on."""

    start: int
    first: int
    count: int  # type: ignore[assignment]
    divisor: int


@inline
def _span(axis: Axis, output: int, method: int) -> _Span:
    start, first, end = output * axis.stride - axis.pad, 0, axis.kernel
    if start < 0:
        first = -(start // axis.dilation)
    if start + (end - 1) * axis.dilation >= axis.size:
        end = -((start - axis.size) // axis.dilation)
    count = max(end - first, 0)
    divisor = min(axis.kernel, axis.size + axis.pad - start) if method == AVERAGE else count
    return _Span(start + first * axis.dilation, first, count, divisor)


@inline
def _combine(method: int, total: Vector, at: Pointer, weight: Vector) -> Vector:
    if method == WEIGHTED:
        return fma(load(at), weight, total)
    return at_least(total, load(at)) if method == MAX else total + load(at)


@inline
def _emit(job: _Slide, method: int, total: Vector, area: int, pixel: int, channel: int) -> None:
    if method == WEIGHTED:
        total = finish(job.taps.epilogue, total, pixel, channel)
    elif method != MAX:
        total = total / area
    store(job.y + (pixel * job.y_step + channel), total)


@inline
def _reduce(
    job: _Slide,
    method: int,
    pixels: int,
    x: Pointer,
    rows: _Span,
    columns: _Span,
    pixel: int,
    zero: Vector,
) -> None:
    """Compute one pixel, or four in a row whose windows are alike."""
    taps, area = job.taps, rows.divisor * columns.divisor
    hop = job.across.stride * job.across.step
    row_step, column_step = job.down.dilation * job.down.step, job.across.dilation * job.across.step
    first_tap = rows.first * job.across.kernel + columns.first
    for channel in range(0, job.channels, LANES):
        start = zero + LOWEST if method == MAX else zero
        y0 = y1 = y2 = y3 = load(taps.bias + channel) if method == WEIGHTED else start
        for i in range(rows.count):
            at = x + (i * row_step + channel)
            tap = taps.weights + ((first_tap + i * job.across.kernel) * taps.step + channel)
            for _ in range(columns.count):
                weight = load(tap) if method == WEIGHTED else zero
                y0 = _combine(method, y0, at, weight)
                if pixels == 4:
                    y1 = _combine(method, y1, at + hop, weight)
                    y2 = _combine(method, y2, at + 2 * hop, weight)
                    y3 = _combine(method, y3, at + 3 * hop, weight)
                at, tap = at + column_step, tap + taps.step
        _emit(job, method, y0, area, pixel, channel)
        if pixels == 4:
            _emit(job, method, y1, area, pixel + 1, channel)
            _emit(job, method, y2, area, pixel + 2, channel)
            _emit(job, method, y3, area, pixel + 3, channel)


@inline
def _slide(job: _Slide, task: int, method: int, zero: Vector) -> None:
    across, first = job.across, task * job.lines_per_task
    span = 3 * across.stride + (across.kernel - 1) * across.dilation
    for line in range(first, min(first + job.lines_per_task, job.lines)):
        image, row = divmod(line, job.down.outputs)
        rows = _span(job.down, row, job.method)
        column = 0
        while column < across.outputs:
            columns = _span(across, column, job.method)
            offset = image * job.image_step + rows.start * job.down.step
            offset += columns.start * across.step
            pixel = line * across.outputs + column
            if (
                columns.first == 0
                and columns.start + span < across.size
                and column + 4 <= across.outputs
            ):
                _reduce(job, method, 4, job.x + offset, rows, columns, pixel, zero)
                column += 4
            else:
                _reduce(job, method, 1, job.x + offset, rows, columns, pixel, zero)
                column += 1


_KERNELS = variants(_slide, WEIGHTED, MAX, AVERAGE)
_KERNELS[AVERAGE_INSIDE] = _KERNELS[AVERAGE]


def in_bands(
    x: View, window: Window, method: int, taps: Taps, y: View, lines_per_task: int
) -> Call:
    """`x` has its channels last, and `y` has even pixels. Only WEIGHTED reads `taps`."""
    if method == WEIGHTED and depthwise.suits(x, window):
        return depthwise.in_bands(x, window, taps, y, lines_per_task)
    source = x.at, x.strides[0], *axes_of(x, window, y.shape), x.shape[1]
    target = y.at, y.strides[3], y.shape[0] * y.shape[2], lines_per_task
    return _KERNELS[method](_Slide(method, taps, *source, *target))


def slide(
    builder: ProgramBuilder, x: View, window: Window, method: int, taps: Taps, y: View
) -> None:
    x, lines = builder.with_channels_last(x), y.shape[0] * y.shape[2]
    cycles = y.count * (window.kernel[0] * window.kernel[1] + 2) / LANES
    per_task = ceil_div(lines, builder.tasks_for(cycles))
    builder.add(ceil_div(lines, per_task), in_bands(x, window, method, taps, y, per_task))


def pool(builder: ProgramBuilder, x: View, method: str, window: Window, shape: Shape) -> View:
    y = channels_last(shape)
    slide(builder, x, window, WINDOW_METHODS.index(method), NO_TAPS, y)
    return y

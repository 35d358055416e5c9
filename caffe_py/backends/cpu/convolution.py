"""Chooses a convolution's algorithm by its shapes."""

from ...maths.window import Window
from ...runtime.device import Shape
from ..buffers import Buffer, Pointer, ceil_div, round_up
from ..epilogue import Epilogue
from ..fusion import HALVING
from ..views import View, offsets, window_offsets
from . import bfloat16, contraction, windows, winograd
from .contraction import Contraction
from .copies import channels_last, pad
from .depthwise import Taps
from .filters import Filters, Form
from .program import ProgramBuilder
from .target import LANES
from .tasks import Call

_CYCLES_PER_COLD_WEIGHT = 1.0
"""What it costs a core to read a weight that is not in its caches."""
_CYCLES_TO_PACK_A_WEIGHT = 2.5
_BAND, _BAND_PIXELS = 32768, 64
"""A task makes about so many values on demand, and at least so many pixels."""


def convolve(
    builder: ProgramBuilder,
    x: View,
    filters: Filters,
    window: Window,
    shape: Shape,
    residual: View | None = None,
    home: View | None = None,
    may_pool: bool = False,
) -> View:
    """The output, of `shape`. Whatever the window reaches outside `x` counts as zero.

    It goes to `home` if that suits the kernel. With `may_pool`, it may come back max-pooled 2x2.
    """
    if (window.kernel, window.pad) == ((1, 1), (0, 0)) and window.stride != (1, 1):
        x, window = x.subsampled(window.stride), window._replace(stride=(1, 1))
    epilogue = filters.epilogue.adding(residual and builder.with_even_pixels(residual))
    if filters.groups > 1 and not filters.is_depthwise and filters.per_group % filters.width:
        return _with_gaps(builder, x, filters, window, shape)
    in_pairs = builder.uses_bfloat16 and _gains_by_pairs(filters)
    tiling = None if filters.is_depthwise else _worthwhile_tiling(filters, window, shape, in_pairs)
    pooled = (*shape[:2], ceil_div(shape[2], 2), ceil_div(shape[3], 2))
    if tiling and may_pool and tiling.size != 3 and tiling.dilation == 1:
        shape = pooled
    elif may_pool and not (tiling or in_pairs or x.producers):
        band = _band(builder, channels_last(shape, filters.width), multiple=2)
        if band and (shape[0] == 1 or shape[2] % 2 == 0):
            product = _product(builder, x, filters, window, epilogue, band)
            return _halved(builder, product, band, channels_last(pooled))
    fits = home and (home.at.buffer.has_room or filters.outputs % filters.width == 0)
    y = home if home and fits and home.shape == shape else channels_last(shape, filters.width)
    if filters.is_depthwise:
        if not filters.allow_shortcuts:
            x = padded_for(builder, x, window, shape[2:], planar=False)
            window = window._replace(pad=(0, 0))
        windows.slide(builder, x, window, windows.WEIGHTED, _taps(filters), y)
    elif tiling:
        x = builder.with_channels_last(x)
        for group in range(filters.groups):
            first = group * filters.per_group
            winograd.convolve(
                builder,
                x.sliced(1, group * filters.channels, filters.channels),
                window,
                tiling,
                filters.transformed(group, tiling),
                filters.plain(group),
                epilogue._replace(slopes=epilogue.slopes + first),
                y.sliced(1, first, filters.per_group),
            )
    else:
        _direct(builder, x, filters, window, epilogue, y)
    return y


def convolve_on_demand(
    builder: ProgramBuilder, x: View, filters: Filters, window: Window, shape: Shape
) -> View:
    """A depthwise convolution whose only reader is a 1x1 one.

    A large output never exists whole: the reader's tasks make the lines that they need.
    """
    y = _band(builder, channels_last(shape))
    if not (y and filters.allow_shortcuts):
        return convolve(builder, x, filters, window, shape)
    x, lines = builder.with_channels_last(x), _pixels(y) // shape[3]
    return y._replace(
        producers=(windows.in_bands(x, window, windows.WEIGHTED, _taps(filters), y, lines),)
    )


def _band(builder: ProgramBuilder, image: View, multiple: int = 1) -> View | None:
    """A large image, of which each task holds only its own lines."""
    (n, _, h, w), row_step = image.shape, image.strides[2]
    lines = round_up(max(_BAND // row_step, ceil_div(_BAND_PIXELS, w)), multiple)
    if n * h < 6 * builder.threads * lines:
        return None
    size = lines * row_step
    return image._replace(at=Pointer(Buffer(size, is_private=True), drift=-size))


def _halved(builder: ProgramBuilder, product: Contraction, band: View, y: View) -> View:
    """Each task pools the lines that it has just convolved."""
    lines = _pixels(band) // band.shape[3] // 2
    pool = windows.in_bands(band, HALVING, windows.MAX, windows.NO_TAPS, y, lines)
    builder.add(ceil_div(y.shape[0] * y.shape[2], lines), *_in_bands(builder, product, band), pool)
    return y


def _pixels(band: View) -> int:
    return band.at.buffer.size // band.strides[3]


def _in_bands(builder: ProgramBuilder, product: Contraction, band: View) -> list[Call]:
    weights = product.weights
    columns = weights.per_group * weights.width
    builder.count_work(contraction.cycles(product.row_count, weights.depth, columns))
    return contraction.in_bands(product, _pixels(band))


def _taps(filters: Filters) -> Taps:
    weights, bias = filters.packed(Form("taps")), filters.packed(Form("bias"))
    return Taps(weights, round_up(filters.outputs, LANES), bias, filters.epilogue)


def _with_gaps(
    builder: ProgramBuilder, x: View, filters: Filters, window: Window, shape: Shape
) -> View:
    """Groups that do not fill their tiles are written apart, and then moved together."""
    (n, _, h, w), room = shape, round_up(filters.per_group, filters.width)
    spaced, y = channels_last((n, filters.groups * room, h, w)), channels_last(shape)
    _direct(builder, x, filters, window, filters.epilogue, spaced)
    groups = builder.reshape(spaced, (n, filters.groups, room, h, w))
    groups = groups.sliced(2, 0, filters.per_group)
    builder.copy(groups, builder.reshape(y, groups.shape))
    return y


def _gains_by_pairs(filters: Filters) -> bool:
    """Rounding the input has to take less time than bfloat16's products save."""
    return not filters.channels % 2 and bool(min(filters.channels, filters.per_group) >= 16)


def _worthwhile_tiling(
    filters: Filters, window: Window, shape: Shape, in_pairs: bool
) -> winograd.Tiling | None:
    tiling = winograd.tiling_for(window, shape)
    if tiling is None or filters.channels < 8:
        return None
    pays = _pays(tiling, filters, window, shape, in_pairs)
    return tiling if pays and filters.allow_shortcuts else None


def _pays(
    tiling: winograd.Tiling, filters: Filters, window: Window, shape: Shape, in_pairs: bool
) -> bool:
    channels, outputs = filters.channels, filters.per_group
    taps = window.kernel[0] * window.kernel[1]
    reading = channels * outputs * _CYCLES_PER_COLD_WEIGHT
    packing = channels * outputs * _CYCLES_TO_PACK_A_WEIGHT * filters.is_packed_for_each_run
    planes = winograd.PLANES * tiling.blocks
    direct = contraction.cycles(shape[0] * shape[2] * shape[3], taps * channels, outputs)
    tiled = max(winograd.cycles(tiling, channels, outputs), planes * reading) + planes * packing
    return bool(1.1 * tiled < max(direct, taps * reading) / (2 if in_pairs else 1) + taps * packing)


def padded_for(builder: ProgramBuilder, x: View, window: Window, size: Shape, planar: bool) -> View:
    """`x` with all the zeros that `size` windows reach, the first window at its corner."""
    reach = zip(window.input_size(size), window.pad, x.shape[2:], strict=True)
    after = tuple(max(needed + before - has, 0) for needed, before, has in reach)
    if any(window.pad + after) or not (planar or x.strides[1] == 1):
        return pad(builder, x, window.pad, after, planar)
    return x


def _run_of(x: View, window: Window, channels: int) -> int:
    """How many of a window's values are neighbours in `x`, if it can be read by vectors."""
    is_dense = window_offsets(x, window)[1][1] == channels
    return x.has_channels_last * channels * (window.kernel[1] if is_dense else 1)


def _direct(
    builder: ProgramBuilder, x: View, filters: Filters, window: Window, epilogue: Epilogue, y: View
) -> None:
    if builder.uses_bfloat16 and _gains_by_pairs(filters):
        x = bfloat16.in_pairs(builder, x)
    product = _product(builder, x, filters, window, epilogue, y)
    if x.producers:
        tasks = ceil_div(product.row_count, _pixels(x))
        builder.add(tasks, *x.producers, *_in_bands(builder, product, x))
    else:
        contraction.contract(builder, product)


def _product(
    builder: ProgramBuilder, x: View, filters: Filters, window: Window, epilogue: Epilogue, y: View
) -> Contraction:
    """`x` has half the channels if they are in pairs."""
    (n, _, h, w), channels = y.shape, x.shape[1] // filters.groups
    weights = filters.panels() if channels == filters.channels else filters.pairs()
    x = padded_for(builder, x, window, (h, w), planar=x.shape[1] < 8 and x.strides[1] != 1)
    window_steps, tap_steps = window_offsets(x, window)
    return Contraction(
        x=x.at,
        rows=offsets((n, h, w), window_steps),
        taps=offsets((*window.kernel, channels), (*tap_steps, x.strides[1])),
        x_group_step=channels * x.strides[1],
        row_count=n * h * w,
        weights=weights,
        bias=filters.packed(Form("bias")),
        y=y.at,
        y_row_step=y.strides[3],
        y_group_step=y.shape[1] // filters.groups,
        epilogue=epilogue,
        x_row_step=(x.pixel_step or 0) * (window.kernel == window.stride == (1, 1)),
        run=_run_of(x, window, channels),
    )

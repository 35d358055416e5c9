"""Sums directly those outputs of a Winograd convolution whose rounding could be told from Caffe's.

Winograd's error is a millionth of the whole tile's values, and differs from place to place. That
shows in three kinds of window:

- A blank or faint one, which the error swamps. Normalize would blow it up.
- One that equals its neighbour. Max pooling, ArgMax and NMS would break Caffe's tie.
- One in a tile with a NaN or an infinity, which spreads.

All three are seen in one number for each input pixel, its level: the sum over the channels of
|x| times the channel's largest weight.
"""

import math
from typing import NamedTuple

import numpy as np

from ...maths.window import LOWEST, Window
from ..buffers import Buffer, Offsets, Pointer, round_up
from ..epilogue import Epilogue
from ..views import Image, View
from .epilogue import finish
from .program import ProgramBuilder
from .simd import Vector, at_least, bits_of, fma, load, magnitude, store, total
from .target import LANES
from .tasks import Call, Kernel, inline

_FAINT = 2.0**-8
"""Of the tile's level. Above it, a window's error stays under 1e-4 of its own values."""
_HUGE = 1e30
"""The transforms may overflow from here on."""
_SLOTS = 509
"""For sums that are done: the windows of a constant or striped region recur."""
_UNUSED = -1


class Weights(NamedTuple):
    """One group's filters in Caffe's layout, and what is still to be applied to their sums."""

    at: Pointer
    scale: Pointer
    bias: Pointer
    peaks: Pointer
    """For each input channel."""


class Survey(NamedTuple):
    """The levels of an image's pixels, and the highest of each line."""

    x: Image
    channel_peaks: Pointer
    levels: Pointer
    line_peaks: Pointer
    tasks: int


class _Axis(NamedTuple):
    kernel: int
    pad: int
    outputs: int
    tile_taps: int
    """How many input pixels a tile reads."""


class _Job(NamedTuple):
    survey: Survey
    down: _Axis
    across: _Axis
    dilation: int
    tile_size: int
    weights: Weights
    epilogue: Epilogue
    y: Image
    cell: int
    """The side of the max pool on the way to `y`, or 1."""
    window: Pointer
    owners: Offsets
    """The output pixel that each slot of `sums` was computed for."""
    sums: Pointer
    sums_step: int
    tasks: int


_Place = tuple[int, int, int]
"""Image, row and column."""


def survey(
    x: View, peaks: Pointer, tasks: int, levels: Pointer | None = None
) -> tuple[Survey, Call]:
    """Tasks that read `x` anyway should make the call."""
    lines = x.shape[0] * x.shape[2]
    levels = levels or Pointer(Buffer(lines * x.shape[3]))
    job = Survey(x.image, peaks, levels, Pointer(Buffer(lines)), tasks)
    return job, _survey(job)


def repair(
    builder: ProgramBuilder,
    surveyed: Survey,
    window: Window,
    size: tuple[int, int],
    tile_size: int,
    weights: Weights,
    epilogue: Epilogue,
    y: View,
) -> None:
    """Add the step. If `y` is smaller than the convolution's `size`, it is max-pooled 2x2."""
    tile_taps = [round_up(kernel, 7 - tile_size) + tile_size - 1 for kernel in window.kernel]
    down, across = map(_Axis, window.kernel, window.pad, size, tile_taps)
    depth, sums_step = surveyed.x.channels * math.prod(window.kernel), round_up(y.shape[1], LANES)
    job = _Job(
        survey=surveyed,
        down=down,
        across=across,
        dilation=window.dilation[0],
        tile_size=tile_size,
        weights=weights,
        epilogue=epilogue,
        y=y.image,
        cell=1 if y.shape[2:] == size else 2,
        window=Pointer(Buffer(depth, is_private=True)),
        owners=Offsets(Buffer(_SLOTS, is_private=True)),
        sums=Pointer(Buffer(_SLOTS * sums_step, is_private=True)),
        sums_step=sums_step,
        tasks=builder.threads,
    )
    builder.add(job.tasks, _repair(job))


@Kernel
def _survey(job: Survey, task: int, like: Vector) -> None:
    x, peaks = job.x, job.channel_peaks
    lines, whole = x.images * x.height, x.channels // LANES * LANES
    for line in range(lines * task // job.tasks, lines * (task + 1) // job.tasks):
        image, row = divmod(line, x.height)
        at, highest = x.at + (image * x.image_step + row * x.row_step), np.float32(0)
        for column in range(x.width):
            sums = like
            for channel in range(0, whole, LANES):
                sums = fma(magnitude(load(at + channel)), load(peaks + channel), sums)
            level = total(sums)
            for channel in range(whole, x.channels):
                level += abs(at[channel]) * peaks[channel]
            level = level if level < np.float32(_HUGE) else np.float32(math.inf)
            job.levels[line * x.width + column] = level
            highest = max(highest, level)
            at += x.pixel_step
        job.line_peaks[line] = highest


@inline
def _is_inside(x: Image, row: int, column: int) -> bool:
    return 0 <= row < x.height and 0 <= column < x.width


@inline
def _level(job: _Job, image: int, row: int, column: int) -> np.float32:
    x = job.survey.x
    if not _is_inside(x, row, column):
        return np.float32(0)
    level: np.float32 = job.survey.levels[(image * x.height + row) * x.width + column]
    return level


@inline
def _corner(job: _Job, place: _Place) -> _Place:
    """Where an output's window starts in the input."""
    return place[0], place[1] - job.down.pad, place[2] - job.across.pad


@inline
def _tile_corner(job: _Job, place: _Place) -> _Place:
    image, top, left = _corner(job, place)
    rows, columns = (place[1] // job.dilation, place[2] // job.dilation)
    top -= rows % job.tile_size * job.dilation
    return image, top, left - columns % job.tile_size * job.dilation


@inline
def _highest(job: _Job, corner: _Place, rows: int, columns: int) -> np.float32:
    (image, top, left), highest = corner, np.float32(0)
    for i in range(rows):
        for j in range(columns):
            level = _level(job, image, top + i * job.dilation, left + j * job.dilation)
            highest = max(highest, level)
    return highest


@inline
def _faint_level(job: _Job, image: int, row: int) -> np.float32:
    """No window of this output row is faint if it holds a higher level."""
    x, top, highest = job.survey.x, _tile_corner(job, (image, row, 0))[1], np.float32(0)
    for i in range(job.down.tile_taps):
        if _is_inside(x, top + i * job.dilation, 0):
            line = image * x.height + top + i * job.dilation
            highest = max(highest, job.survey.line_peaks[line])
    return highest * np.float32(_FAINT)


@inline
def _next_doubt(job: _Job, image: int, row: int, column: int, faint: np.float32) -> int:
    """The first output from `column` on that one pixel of its window cannot vouch for."""
    x, (_, top, left) = job.survey.x, _corner(job, (image, row, 0))
    top += job.down.kernel // 2 * job.dilation
    left += job.across.kernel // 2 * job.dilation
    if not (0 < top < x.height - 1 and left + column > 0):
        return column
    at, width = job.survey.levels + ((image * x.height + top) * x.width + left), x.width
    while column < min(job.across.outputs, width - 1 - left):
        level = at[column]
        is_tied = (level == at[column - 1]) | (level == at[column + 1])
        is_tied |= (level == at[column - width]) | (level == at[column + width])
        if is_tied | (level <= faint):
            break
        column += 1
    return column


@inline
def _looks_alike(job: _Job, corner: _Place, down: int, across: int) -> bool:
    image, top, left = corner
    for i in range(job.down.kernel):
        for j in range(job.across.kernel):
            row, column = top + i * job.dilation, left + j * job.dilation
            if _level(job, image, row, column) != _level(job, image, row + down, column + across):
                return False
    return True


@inline
def _would_show(job: _Job, place: _Place, faint: np.float32) -> bool:
    corner = _corner(job, place)
    for down, across in ((0, -1), (-1, 0), (0, 1), (1, 0)):
        if _looks_alike(job, corner, down, across):
            return True
    own = _highest(job, corner, job.down.kernel, job.across.kernel)
    if own > faint:
        return False
    tile = _highest(job, _tile_corner(job, place), job.down.tile_taps, job.across.tile_taps)
    return bool(own <= tile * np.float32(_FAINT))


@inline
def _pixel(x: Image, image: int, row: int, column: int) -> Pointer:
    return x.at + (image * x.image_step + row * x.row_step + column * x.pixel_step)


@inline
def _is_same_pixel(job: _Job, a: _Place, b: _Place) -> bool:
    x, level, differences = job.survey.x, _level(job, a[0], a[1], a[2]), 0
    if level != _level(job, b[0], b[1], b[2]):
        return False
    ours, theirs = _pixel(x, a[0], a[1], a[2]), _pixel(x, b[0], b[1], b[2])
    for channel in range(x.channels if level else 0):
        differences |= bits_of(ours[channel]) ^ bits_of(theirs[channel])
    return differences == 0


@inline
def _is_same_window(job: _Job, a: _Place, b: _Place) -> bool:
    for i in range(job.down.kernel):
        for j in range(job.across.kernel):
            down, across = i * job.dilation, j * job.dilation
            ours, theirs = (a[0], a[1] + down, a[2] + across), (b[0], b[1] + down, b[2] + across)
            if not _is_same_pixel(job, ours, theirs):
                return False
    return True


@inline
def _sum_window(job: _Job, corner: _Place, sums: Pointer, zero: Vector) -> None:
    x, window, weights, (image, top, left) = job.survey.x, job.window, job.weights, corner
    taps = job.down.kernel * job.across.kernel
    depth, last = taps * x.channels, job.y.channels - 1
    if _highest(job, corner, job.down.kernel, job.across.kernel) == 0:
        depth = 0
    for tap in range(taps):
        i, j = divmod(tap, job.across.kernel)
        row, column = top + i * job.dilation, left + j * job.dilation
        at, is_inside = _pixel(x, image, row, column), _is_inside(x, row, column)
        for channel in range(x.channels):
            window[channel * taps + tap] = at[channel] if is_inside else 0
    whole = depth // LANES * LANES
    for first in range(0, last + 1, 4):
        outputs = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        w0, w1 = weights.at + outputs[0] * depth, weights.at + outputs[1] * depth
        w2, w3 = weights.at + outputs[2] * depth, weights.at + outputs[3] * depth
        s0 = s1 = s2 = s3 = zero
        for k in range(0, whole, LANES):
            values = load(window + k)
            s0, s1 = fma(values, load(w0 + k), s0), fma(values, load(w1 + k), s1)
            s2, s3 = fma(values, load(w2 + k), s2), fma(values, load(w3 + k), s3)
        totals = total(s0), total(s1), total(s2), total(s3)
        for index in range(4):
            output, value = outputs[index], totals[index]
            for k in range(whole, depth):
                value += window[k] * weights.at[output * depth + k]
            sums[output] = value * weights.scale[output] + weights.bias[output]


@inline
def _sums_at(job: _Job, place: _Place, zero: Vector) -> Pointer:
    """The convolution at one output pixel. It stays valid until the next call."""
    corner, height, width, key = _corner(job, place), job.down.outputs, job.across.outputs, 0
    for i in range(job.down.kernel):
        for j in range(job.across.kernel):
            row, column = corner[1] + i * job.dilation, corner[2] + j * job.dilation
            key = 31 * key + bits_of(_level(job, place[0], row, column))
    slot = key % _SLOTS
    owner, sums = int(job.owners[slot]), job.sums + slot * job.sums_step
    line, column = divmod(owner, width)
    earlier = _corner(job, (line // height, line % height, column))
    if owner == _UNUSED or not _is_same_window(job, corner, earlier):
        _sum_window(job, corner, sums, zero)
        job.owners[slot] = (place[0] * height + place[1]) * width + place[2]
    return sums


@inline
def _rewrite(job: _Job, image: int, row: int, column: int, zero: Vector) -> None:
    """One pixel of `y`."""
    y, cell = _pixel(job.y, image, row, column), job.cell
    pixel = (image * job.y.height + row) * job.y.width + column
    for channel in range(0, job.y.channels if cell > 1 else 0, LANES):
        store(y + channel, zero + LOWEST)
    for i in range(row * cell, min((row + 1) * cell, job.down.outputs)):
        for j in range(column * cell, min((column + 1) * cell, job.across.outputs)):
            sums = _sums_at(job, (image, i, j), zero)
            for channel in range(0, job.y.channels, LANES):
                value = finish(job.epilogue, load(sums + channel), pixel, channel)
                store(y + channel, at_least(load(y + channel), value) if cell > 1 else value)


@inline
def _repeats(job: _Job, image: int, top: int, column: int) -> bool:
    """Whether the input's column equals the one before it, in all rows under a pixel of `y`."""
    for i in range(job.down.kernel + job.cell - 1):
        row = top + i * job.dilation
        if not _is_same_pixel(job, (image, row, column), (image, row, column - 1)):
            return False
    return True


@inline
def _continue_run(job: _Job, image: int, row: int, column: int) -> int:
    """Copy a pixel of `y` for as long as its input goes on unchanged. Returns the last column."""
    cell, done = job.cell, _pixel(job.y, image, row, column)
    _, top, seen = _corner(job, (image, row * cell, column * cell))
    reach = cell - 1 + (job.across.kernel - 1) * job.dilation - job.across.pad
    while not job.epilogue.residual_step and (column + 2) * cell <= job.across.outputs:
        while seen < (column + 1) * cell + reach:
            seen += 1
            if not _repeats(job, image, top, seen):
                return column
        column += 1
        for channel in range(0, job.y.channels, LANES):
            store(_pixel(job.y, image, row, column) + channel, load(done + channel))
    return column


@Kernel
def _repair(job: _Job, task: int, like: Vector) -> None:
    for slot in range(_SLOTS):
        job.owners[slot] = _UNUSED
    lines, cell = job.y.images * job.y.height, job.cell
    for line in range(lines * task // job.tasks, lines * (task + 1) // job.tasks):
        image, y_row = divmod(line, job.y.height)
        for row in range(y_row * cell, min((y_row + 1) * cell, job.down.outputs)):
            faint = _faint_level(job, image, row)
            column = _next_doubt(job, image, row, 0, faint)
            while column < job.across.outputs:
                if _would_show(job, (image, row, column), faint):
                    _rewrite(job, image, y_row, column // cell, like)
                    column = (_continue_run(job, image, y_row, column // cell) + 1) * cell - 1
                column = _next_doubt(job, image, row, column + 1, faint)

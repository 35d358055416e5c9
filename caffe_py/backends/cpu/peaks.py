"""What winograd_repair.py has to know of filters, and whether it can vouch for them."""

import numpy as np

from ...runtime.compilation import jit
from ...runtime.device import Array
from .simd import bits_of

_NEGLIGIBLE = 2.0**-20
"""Of a layer's largest weight."""


def channel_peaks(filters: Array, scale: Array, transposed: bool = False) -> Array | None:
    """Each input channel's largest scaled weight. None if levels cannot vouch for these filters.

    A filter with many zeros can miss all that is in a window, whatever the window's level.
    With `transposed`, the first axis has the channels and the second the outputs.
    """
    rows = np.ascontiguousarray(filters, np.float32).reshape(len(filters), -1)
    by_row, by_column = (np.zeros((2, size), np.int32) for size in rows.shape)
    _measure(rows, np.abs(scale), *by_row, *by_column)
    tops, counts = by_column.reshape(2, filters.shape[1], -1)
    first = by_row[0].view(np.float32), by_row[1]
    second = tops.max(1).view(np.float32), counts.sum(1)
    (heights, zeros), (peaks, _) = (second, first) if transposed else (first, second)
    if not np.isfinite(heights).all():
        return None
    live = np.count_nonzero(peaks)
    gaps = zeros[heights > _NEGLIGIBLE * heights.max()] - (len(peaks) - live) * filters[0, 0].size
    return None if (gaps >= live).any() else peaks


@jit
def _measure(
    rows: Array, scale: Array, heights: Array, zeros: Array, peaks: Array, column_zeros: Array
) -> None:
    """Maxima are taken of the magnitudes' bits, which uses vectors and ranks NaN highest."""
    for i in range(len(rows)):
        row, factor, height, count = rows[i], scale[i], np.int32(0), np.int32(0)
        for k in range(len(row)):
            bits = bits_of(abs(row[k] * factor))
            peaks[k], height = max(peaks[k], bits), max(height, bits)
            column_zeros[k] += bits == 0
            count = np.int32(count + (bits == 0))
        heights[i], zeros[i] = height, count

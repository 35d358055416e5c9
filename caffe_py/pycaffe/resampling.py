"""Resizes images to the values that scikit-image and SciPy gave pycaffe."""

from collections.abc import Sequence

import numpy as np

from ..errors import ShapeError
from ..runtime.device import Array
from ..runtime.extras import require

Size = Sequence[int] | Array
"""Height and width."""


def resize_image(
    im: Array, new_dims: Size, interp_order: int = 1, anti_aliasing: bool = False
) -> Array:
    """Resize (H, W, K) to float32 (*new_dims, K).

    With one or three channels, pixels are areas, and the image is surrounded by its smallest value.
    With any other number, the corner pixels' centres stay in place. `anti_aliasing` blurs before
    shrinking, as scikit-image has done by default since 0.15.
    """
    size = tuple(int(length) for length in new_dims[:2])
    if im.ndim != 3 or not im.size or len(size) != 2 or min(size) < 1:
        raise ShapeError(
            f"Expected an image of shape (height, width, channels) and a new height and width, "
            f"but found {im.shape} and {size}."
        )
    as_areas = im.shape[2] in (1, 3)
    floor = float(im.min()) if as_areas else 0.0
    values = np.subtract(im, floor, dtype=np.result_type(im, np.float32))
    peak = values.max()
    if anti_aliasing and as_areas:
        for axis, length in enumerate(size):
            values = _blur(values, axis, (im.shape[axis] / length - 1) / 2)
    if interp_order in (0, 1):
        for axis, length in enumerate(size):
            places = _places(im.shape[axis], length, as_areas)
            values = _sample(values, axis, places if interp_order else np.floor(places + 0.5))
    else:
        values = _spline(values, size, interp_order, as_areas)
        values = values.clip(0, peak) if as_areas else values
    return (values + floor).astype(np.float32, copy=False)


def _places(old: int, new: int, as_areas: bool) -> Array:
    return (np.arange(new) + 0.5) * (old / new) - 0.5 if as_areas else np.linspace(0, old - 1, new)


def _sample(values: Array, axis: int, places: Array) -> Array:
    before = np.floor(places)
    fraction = places - before
    return _mix(values, axis, [before, before + 1], [1 - fraction, fraction])


def _blur(values: Array, axis: int, sigma: float) -> Array:
    if sigma <= 0:
        return values
    reach = int(4 * sigma + 0.5)
    offsets = np.arange(-reach, reach + 1)
    bell = np.exp(-0.5 * (offsets / sigma) ** 2)
    return _mix(values, axis, np.arange(values.shape[axis]) + offsets[:, None], bell / bell.sum())


def _mix(
    values: Array, axis: int, taps: Sequence[Array] | Array, weights: Sequence[Array] | Array
) -> Array:
    """The sum of weight * values[tap] along `axis`, with zeros outside."""
    along = (-1, 1, 1)[: 3 - axis]
    total = np.zeros((), values.dtype)
    for tap, weight in zip(taps, weights, strict=True):
        inside = (tap >= 0) & (tap < values.shape[axis])
        factor = (weight * inside).astype(values.dtype).reshape(along)
        total = total + factor * values.take(tap.astype(int), axis, mode="clip")
    return total


def _spline(values: Array, size: tuple[int, ...], order: int, as_areas: bool) -> Array:
    zoom = require("scipy.ndimage", f"Resizing with interp_order={order}").zoom
    factors = (size[0] / values.shape[0], size[1] / values.shape[1], 1)
    mode = "grid-constant" if as_areas else "mirror"
    resized: Array = zoom(values, factors, order=order, mode=mode, grid_mode=as_areas)
    return resized

"""How positions in one top of a NetSpec map to another's, for aligning and cropping them.

A map is (axis, scale, shift): position `x` becomes `scale * x + shift` on the axes after `axis`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import ModelError, UnsupportedError
from ..runtime.device import Array
from .net_spec import Function, Top, layers

Map = tuple[int | None, Any, Any]

_IDENTITY: Map = (None, 1, 0)
PASS_THROUGH_LAYERS = [
    *("AbsVal", "BNLL", "Clip", "ELU", "Exp", "Log", "Power", "PReLU", "ReLU", "ReLU6"),
    *("Sigmoid", "Swish", "TanH", "Threshold"),
    *("BatchNorm", "Bias", "Dropout", "Eltwise", "LRN", "MVN", "Normalize", "Scale", "Split"),
]


class UndefinedMapException(ModelError):
    """A layer does not keep positions."""


class AxisMismatchException(ModelError):
    """Two maps apply to different axes."""


class _CropError(ModelError, AssertionError):
    """pycaffe asserts these conditions."""


def conv_params(fn: Function) -> tuple[int, Array, Array, Array]:
    """The channel axis, stride, dilated kernel size and padding."""
    settings = fn.params | fn.params.get("convolution_param", fn.params.get("pooling_param", {}))
    if any(key.endswith(("_h", "_w")) for key in settings):
        raise UnsupportedError(f"{fn}: Give sizes as lists, and not in the _h and _w fields.")
    if "kernel_size" not in settings:
        raise UndefinedMapException(f"{fn} has no kernel_size.")
    kernel, stride, pad, dilation = (
        np.atleast_1d(settings.get(key, default))
        for key, default in (("kernel_size", 1), ("stride", 1), ("pad", 0), ("dilation", 1))
    )
    return settings.get("axis", 1), stride, dilation * (kernel - 1) + 1, pad


def crop_params(fn: Function) -> tuple[int, Array]:
    """The first cropped axis, and the offsets."""
    settings = fn.params | fn.params.get("crop_param", {})
    return settings.get("axis", 2), np.atleast_1d(settings.get("offset", 0))


def coord_map(fn: Function) -> Map:
    """From a layer's bottom to its top."""
    if fn.type_name in PASS_THROUGH_LAYERS:
        return _IDENTITY
    if fn.type_name == "Crop":
        axis, offset = crop_params(fn)
        return axis - 1, 1, -offset
    if fn.type_name in ("Convolution", "Deconvolution", "Im2col", "Pooling"):
        axis, stride, kernel, pad = conv_params(fn)
        to_window_centre = (axis, stride, (kernel - 1) / 2 - pad)
        return to_window_centre if fn.type_name == "Deconvolution" else inverse(to_window_centre)
    raise UndefinedMapException(f"{fn.type_name} does not keep positions.")


def compose(base_map: Map, next_map: Map) -> Map:
    """`base_map(next_map(x))`."""
    (outer_axis, outer_scale, outer_shift), (axis, scale, shift) = base_map, next_map
    if None not in (axis, outer_axis) and axis != outer_axis:
        raise AxisMismatchException(f"One map follows axis {outer_axis}, the other axis {axis}.")
    axis = outer_axis if axis is None else axis
    return axis, outer_scale * scale, outer_scale * shift + outer_shift


def inverse(coord_map: Map) -> Map:
    axis, scale, shift = coord_map
    return axis, 1 / scale, -shift / scale


def _ancestors(top: Top) -> Iterator[tuple[Top, Map]]:
    """`top` and what it is made from, nearest first, each with the map from there to `top`."""
    reached, seen = [(top, _IDENTITY)], {top}
    for later, onward in reached:
        yield later, onward
        try:
            combined = compose(onward, coord_map(later.fn))
        except UndefinedMapException:
            continue
        # Crop's second bottom only gives a size.
        for bottom in later.fn.inputs[: 1 if later.fn.type_name == "Crop" else None]:
            if bottom not in seen:
                seen.add(bottom)
                reached.append((bottom, combined))


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """The map between two tops, by way of a top that both are made from."""
    to_source = dict(_ancestors(top_from))
    for ancestor, to_target in _ancestors(top_to):
        if ancestor in to_source:
            return compose(to_target, inverse(to_source[ancestor]))
    raise ModelError("The two tops are not connected by layers that keep positions.")


def crop(top_from: Top, top_to: Top) -> Top:
    """A Crop layer that cuts from `top_from` the part that lines up with `top_to`."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offset = -np.atleast_1d(shift)
    if np.any(scale != 1):
        raise _CropError(f"Cannot crop: the tops' scales differ by {scale}.")
    if np.any((offset < 0) | (offset % 1 != 0)):
        raise _CropError(f"Cannot crop at the offset {offset}, which is negative or not whole.")
    settings = {"axis": 2 if axis is None else axis + 1, "offset": offset.astype(int).tolist()}
    cropped: Top = layers.Crop(top_from, top_to, crop_param=settings)
    return cropped

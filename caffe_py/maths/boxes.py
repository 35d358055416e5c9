"""Box geometry on either device. A box is (xmin, ymin, xmax, ymax) along an array's last axis.

`pixels=True` is the convention in which a box includes its last row and column, so that its width
is xmax - xmin + 1. Leading axes broadcast.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..proto.caffe_pb2 import PriorBoxParameter
from ..runtime.device import Array, array_module


def join(first: Array, second: Array) -> Array:
    """Four numbers a box from two pairs, such as its low and its high corner."""
    joined: Array = array_module(first).concatenate([first, second], axis=-1)
    return joined


def sizes(boxes: Array, pixels: bool = False) -> Array:
    """(..., 2) widths and heights; negative where a box is inverted."""
    extents: Array = boxes[..., 2:] - boxes[..., :2]
    return extents + 1 if pixels else extents


def centres(boxes: Array) -> Array:
    middles: Array = (boxes[..., :2] + boxes[..., 2:]) / 2
    return middles


def to_corners(centre_size: Array) -> Array:
    """From (centre x, centre y, width, height) to corners."""
    centre, half = centre_size[..., :2], centre_size[..., 2:] / 2
    return join(centre - half, centre + half)


def clip(boxes: Array, width: float = 1.0, height: float = 1.0) -> Array:
    """Keep x within [0, width] and y within [0, height]."""
    xp = array_module(boxes)
    most = xp.asarray([width, height, width, height], boxes.dtype)
    clipped: Array = xp.maximum(xp.minimum(boxes, most), 0)
    return clipped


def _area(lows: Array, highs: Array, pixels: bool) -> Array:
    sides = array_module(lows).maximum(highs - lows + 1 if pixels else highs - lows, 0)
    products: Array = sides[0] * sides[1]
    return products


def _by_coordinate(boxes: Array, ndim: int) -> tuple[Array, Array]:
    """The low and high corners as (2, ...) with `ndim` axes: a short last axis is slow."""
    aligned = boxes.reshape((1,) * (ndim - boxes.ndim) + boxes.shape)
    coordinates = aligned.transpose(ndim - 1, *range(ndim - 1)).copy()
    return coordinates[:2], coordinates[2:]


def areas(boxes: Array, pixels: bool = False) -> Array:
    """Width times height; 0 for an inverted box."""
    return _area(*_by_coordinate(boxes, boxes.ndim), pixels)


def iou(first: Array, second: Array, pixels: bool = False) -> Array:
    """Intersection over union of corresponding boxes; 0 where they share no area."""
    xp, ndim = array_module(first), max(first.ndim, second.ndim)
    a, b = _by_coordinate(first, ndim), _by_coordinate(second, ndim)
    shared = _area(xp.maximum(a[0], b[0]), xp.minimum(a[1], b[1]), pixels)
    union, meet = _area(*a, pixels) + _area(*b, pixels) - shared, shared > 0
    ratios: Array = xp.where(meet, shared / xp.where(meet, union, 1), 0)
    return ratios


def pairwise_iou(first: Array, second: Array, pixels: bool = False) -> Array:
    """(..., A, 4) and (..., B, 4) to (..., A, B)."""
    return iou(first[..., :, None, :], second[..., None, :, :], pixels)


class Coding(NamedTuple):
    """How SSD states a box as four offsets from a prior. The offsets here include the variance:
    divide by it after `encode(boxes, priors)`, and multiply before `decode(offsets, priors)`."""

    encode: Callable[[Array, Array], Array]
    decode: Callable[[Array, Array], Array]


def _size_per_corner(priors: Array) -> Array:
    size = sizes(priors)
    return join(size, size)


def _encode_centre_size(boxes: Array, priors: Array) -> Array:
    size = sizes(priors)
    shift = (centres(boxes) - centres(priors)) / size
    return join(shift, array_module(boxes).log(sizes(boxes) / size))


def _decode_centre_size(offsets: Array, priors: Array) -> Array:
    size = sizes(priors)
    centre = offsets[..., :2] * size + centres(priors)
    return to_corners(join(centre, array_module(offsets).exp(offsets[..., 2:]) * size))


CODINGS: dict[int, Coding] = {
    PriorBoxParameter.CORNER: Coding(
        encode=lambda boxes, priors: boxes - priors,
        decode=lambda offsets, priors: priors + offsets,
    ),
    PriorBoxParameter.CORNER_SIZE: Coding(
        encode=lambda boxes, priors: (boxes - priors) / _size_per_corner(priors),
        decode=lambda offsets, priors: priors + offsets * _size_per_corner(priors),
    ),
    PriorBoxParameter.CENTER_SIZE: Coding(_encode_centre_size, _decode_centre_size),
}

"""Pairing boxes with true ones, for SSD's loss and for its score. Pairing is sequential."""

import numpy as np

from ..runtime.device import Array, array_module
from ..runtime.kernels import Kernel

UNMATCHED, IGNORED = -1, -2
_PAST_FLOAT32 = 1e39


@Kernel
def match(
    boxes: Array, ignored: Array, truths: Array, starts: Array, threshold: float
) -> tuple[Array, Array]:
    """For J sets of P boxes, each box's truth (int32) and its highest IoU with any, both (J, P).

    `boxes` is (1 or J, P, 4) and `ignored` (1 or J, P). Set j has the rows `starts[j]` to
    `starts[j + 1]` of `truths`. A box gets a row of `truths`, UNMATCHED or IGNORED.

    First the free box and free truth with the highest IoU are paired, again and again; ties go to
    the lower box, then the lower truth. Then each box that is left takes its best truth if the IoU
    reaches `threshold`. An IoU of 1e-6 or less counts as none.
    """
    raise NotImplementedError


@Kernel
def hardest(losses: Array, eligible: Array, quotas: Array) -> Array:
    """A mask of each row's `quotas[row]` highest eligible `losses` (N, P), which hold no NaN.

    Ties go to the lower index.
    """
    xp = array_module(losses)
    # The cap keeps a loss of -inf ahead of what is not eligible.
    keys = xp.minimum(-losses.astype(np.float32).astype(np.float64), _PAST_FLOAT32)
    order = xp.argsort(xp.where(eligible, keys, np.inf), axis=1, kind="stable")
    picked: Array = eligible & (xp.argsort(order, axis=1) < quotas[:, None])
    return picked


@Kernel
def judge(
    found: Array,
    order: Array,
    starts: Array,
    stops: Array,
    truths: Array,
    excused: Array,
    threshold: np.float32,
    pixels: bool,
    area_margin: np.float32,
    rows: Array,
) -> None:
    """On the host: `rows` of (image, label, score, right, wrong) for `found` (D, 7) in `order`.

    Detection d takes the one of `truths[starts[d] : stops[d]]` that it overlaps most. It is right
    if the IoU reaches `threshold` and the truth is still free, but neither right nor wrong if that
    truth is `excused`. With `pixels`, `area_margin` is added to the sides of both boxes.
    """
    raise NotImplementedError

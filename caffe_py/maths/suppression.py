"""Greedy non-maximum suppression, in float32. It is sequential, so each back end has its own."""

from typing import NamedTuple

import numpy as np

from ..runtime.device import Array
from ..runtime.kernels import Kernel


@Kernel
def nms(
    boxes: Array, threshold: float, eta: float = 1.0, pixels: bool = False, most: int = -1
) -> Array:
    """The ascending indices of the survivors among `boxes` (N, 4), which come best first.

    A box survives if its IoU with every earlier survivor is at most `threshold`. While that is
    above 0.5, each survivor multiplies it by `eta`. `pixels` adds 1 to widths and heights. At most
    `most` survive, unless it is negative.
    """
    raise NotImplementedError


class Rules(NamedTuple):
    """DetectionOutput's settings. A negative `top_k` or `keep_top_k` is no limit."""

    background: int
    confidence_threshold: np.float32
    nms_threshold: np.float32
    eta: np.float32
    top_k: int
    keep_top_k: int
    code_type: int
    pixel: np.float32
    """1 if widths and heights include the last pixel, and otherwise 0."""
    clip: bool
    clip_x: np.float32
    clip_y: np.float32


@Kernel
def detect(offsets: Array, scores: Array, priors: Array, variances: Array, rules: Rules) -> Array:
    """Rows of (image, label, score, xmin, ymin, xmax, ymax), by image, label and falling score.

    `offsets` is (N, P, 1 or C, 4), `scores` (N, P, C), `priors` (1 or N, P, 4) and `variances`
    (P, 4), all contiguous float32. Among equal scores the lower label, then the lower prior, wins.
    """
    raise NotImplementedError

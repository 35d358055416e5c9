"""A possible cause, and the fitting of the numbers in one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...runtime.device import Array
from ..result import Cause
from ..sources.arrays import EXACT, Precision

_STEPS = 6
_SAMPLES = 1 << 16
_FEWEST_VALUES = 8
"""Distinct ones for each fitted number. Fewer could be fitted whatever the fault."""
_COMBINED = {
    "scale_offset": ("scale", "offset"),
    "old_ssd_fork": ("prior_box_untruncated", "prior_box_clip", "clipped_boxes"),
    # What these two can do to one image, the wording of confidence_threshold covers.
    "keep_top_k": ("confidence_threshold",),
    "top_k": ("confidence_threshold",),
}


class Trial(NamedTuple):
    cause: Cause | None
    """None for a rival that says nothing about the fault."""
    output: Callable[[], Array]
    """What the failing group would give if this were the cause."""
    precision: Precision = EXACT
    """Rounding of the output that is part of the cause."""

    @property
    def kinds(self) -> frozenset[str]:
        """Its own, and those of the simpler causes that it includes."""
        if self.cause is None:
            return frozenset()
        return frozenset((self.cause.kind, *_COMBINED.get(self.cause.kind, ())))


def fit(
    output: Callable[..., Array], start: Sequence[float], step: float, reference: Array
) -> list[float] | None:
    """The arguments that bring `output` nearest the reference, by Gauss-Newton from `start`.

    None if they do not remove most of the error.
    """
    stride = reference.size // _SAMPLES | 1
    target = reference.reshape(-1)[::stride].astype(np.float64)
    if len(np.unique(target)) < _FEWEST_VALUES * len(start):
        return None

    def residual(values: Array) -> Array:
        ours = output(*values.tolist())
        if ours.size != reference.size:
            return np.full_like(target, np.nan)
        return np.asarray(target - ours.reshape(-1)[::stride])

    values = np.array(start, float)
    error = residual(values)
    first = last = float(np.linalg.norm(error))
    for _ in range(_STEPS):
        slopes = np.stack(
            [error - residual(values + step * unit) for unit in np.eye(len(values))], 1
        )
        if not np.isfinite(slopes).all():
            return None
        values = values + np.linalg.lstsq(slopes / step, error, rcond=None)[0]
        error = residual(values)
        previous, last = last, float(np.linalg.norm(error))
        if not 1e-6 * first < last < 0.9 * previous:
            break
    return values.tolist() if last < first / 3 else None

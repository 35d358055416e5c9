"""A possible cause, and the fitting of the numbers in one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...device import Array
from ..arrays import EXACT, Precision
from ..result import Cause

_STEPS = 6
_SAMPLES = 1 << 16


class Trial(NamedTuple):
    cause: Cause
    output: Callable[[], Array]
    """What the failing group would give if this were the cause."""
    precision: Precision = EXACT
    """Rounding of the output that is part of the cause."""


def fit(
    output: Callable[..., Array], start: Sequence[float], step: float, reference: Array
) -> list[float] | None:
    """The arguments that bring `output` nearest the reference, by Gauss-Newton from `start`.

    None if they do not remove most of the error.
    """
    stride = reference.size // _SAMPLES | 1
    target = reference.reshape(-1)[::stride].astype(np.float64)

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

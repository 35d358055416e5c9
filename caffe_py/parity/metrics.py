"""How far one array is from another."""

import math
from dataclasses import dataclass

import numpy as np

from ..device import Array
from .arrays import EXACT, Precision

_CHUNK = 1 << 15  # small enough for its float64 copies to stay in the cache


@dataclass(frozen=True)
class Metrics:
    """With d = ours - reference. A measure that cannot be taken is infinite or NaN."""

    needed_tolerance: float
    """The least tolerance that passes: `relative_error`, less the dump's own rounding."""
    max_error: float = math.inf
    """max |d|"""
    relative_error: float = math.inf
    """max |d| / max |reference|"""
    cosine: float = math.nan
    sqnr: float = math.nan
    """10 log10(sum reference^2 / sum d^2), in dB."""
    worst_index: tuple[int, ...] | None = None
    ours: float = math.nan
    reference: float = math.nan
    """The two values at `worst_index`."""
    problem: str | None = None
    """Why no tolerance would pass."""


def measure(ours: Array, reference: Array, precision: Precision = EXACT) -> Metrics:
    """Compare arrays of one size. The reference may be flat, or have more or fewer unit axes."""
    if ours.size != reference.size:
        return Metrics(
            math.inf, problem=f"the reference has the shape {reference.shape}, not {ours.shape}"
        )
    flat, flat_reference = ours.reshape(-1), reference.reshape(-1)
    if np.array_equal(flat[:_CHUNK], flat_reference[:_CHUNK]) and (flat == flat_reference).all():
        return Metrics(0.0, 0.0, 0.0, 1.0, math.inf)
    worst = 0
    largest = excess = peak = 0.0
    sums = np.zeros(4)
    for start in range(0, flat.size, _CHUNK):
        a, b = (side[start : start + _CHUNK].astype(np.float64) for side in (flat, flat_reference))
        error = np.abs(a - b)
        if not math.isfinite(noise := np.dot(error, error)):
            agreed = np.isinf(a) & (a == b)
            a[agreed] = b[agreed] = error[agreed] = 0
            if len(broken := np.flatnonzero(~np.isfinite(error))):
                return _not_finite(ours, flat_reference, start + int(broken[0]))
            noise = np.dot(error, error)
        sums += noise, np.dot(a, a), np.dot(b, b), np.dot(a, b)
        if error[at := int(error.argmax())] > largest:
            worst, largest = start + at, float(error[at])
        peak = max(peak, b.max(), -b.min())
        beyond = error[at] if precision == EXACT else (error - precision.around(b)).max()
        excess = max(excess, float(beyond))
    noise, our_energy, energy, product = sums.tolist()
    norms = math.sqrt(our_energy) * math.sqrt(energy)
    peak = float(peak) or largest or 1.0  # against all zeros, any error is the whole value
    return Metrics(
        needed_tolerance=excess / peak,
        max_error=largest,
        relative_error=largest / peak,
        cosine=float(np.clip(product / norms, -1, 1)) if norms else float(noise == 0),
        sqnr=float(10 * np.log10(energy / noise)) if noise else math.inf,
        worst_index=_index(worst, ours),
        ours=float(flat[worst]),
        reference=float(flat_reference[worst]),
    )


def _index(position: int, array: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(position, array.shape)))


def _not_finite(ours: Array, flat_reference: Array, position: int) -> Metrics:
    counts = [
        f"{side} has {count:,} {kind} value{'s' * (count > 1)}"
        for side, array in (("the reference", flat_reference), ("caffe-py", ours))
        for kind, test in (("NaN", np.isnan), ("infinite", np.isinf))
        if (count := int(test(array).sum()))
    ]
    return Metrics(
        math.inf,
        worst_index=_index(position, ours),
        ours=float(ours.flat[position]),
        reference=float(flat_reference[position]),
        problem=", and ".join(counts) or "the difference overflows",
    )

"""How far one array is from another."""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from ..runtime.compilation import jit_sums
from ..runtime.device import Array
from .sources.arrays import EXACT, Precision

_PLAIN: Final = ("C_CONTIGUOUS", "ALIGNED", "WRITEABLE")  # so that one compiled form serves
_CHUNK = 1 << 16  # small enough for any copies to stay in the cache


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
    worst_chunk = 0
    largest = excess = peak = 0.0
    sums = np.zeros(4)
    dtype = np.float32 if ours.dtype == reference.dtype == np.float32 else np.float64
    for start in range(0, flat.size, _CHUNK):
        a, b = (
            np.require(x[start : start + _CHUNK], dtype, _PLAIN) for x in (flat, flat_reference)
        )
        totals = _totals(a, b)
        if not math.isfinite(totals[0]):
            a, b = _without_agreed_infinities(a, b)
            if len(broken := np.flatnonzero(~np.isfinite(_errors(a, b)))):
                return _not_finite(ours, flat_reference, start + int(broken[0]))
            totals = _totals(a, b)
        sums += totals[:4]
        error, peak = totals[4], max(peak, totals[5])
        if error > largest:
            worst_chunk, largest = start, error
        if precision != EXACT:
            error = float((_errors(a, b) - precision.around(b.astype(np.float64))).max())
        excess = max(excess, error)
    chunks = (side[worst_chunk : worst_chunk + _CHUNK] for side in (flat, flat_reference))
    worst = worst_chunk + int(_errors(*_without_agreed_infinities(*chunks)).argmax())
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


@jit_sums
def _totals(ours: Array, reference: Array) -> tuple[float, ...]:
    """In float64: the sums of d^2, ours^2, reference^2 and their product, max |d| and the peak."""
    noise = our_energy = energy = product = 0.0
    largest = peak = np.int64(0)  # magnitudes order as their bits do, and integers use vectors
    for index in range(len(ours)):
        a, b = np.float64(ours[index]), np.float64(reference[index])
        noise += (a - b) * (a - b)
        our_energy += a * a
        energy += b * b
        product += a * b
        largest = max(largest, np.float64(abs(a - b)).view(np.int64))
        peak = max(peak, np.float64(abs(b)).view(np.int64))
    maxima = np.int64(largest).view(np.float64), np.int64(peak).view(np.float64)
    return noise, our_energy, energy, product, maxima[0], maxima[1]


def _errors(ours: Array, reference: Array) -> Array:
    return np.asarray(np.abs(np.subtract(ours, reference, dtype=np.float64)))


def _without_agreed_infinities(ours: Array, reference: Array) -> tuple[Array, Array]:
    agreed = np.isinf(ours) & (ours == reference)
    return np.where(agreed, 0, ours), np.where(agreed, 0, reference)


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

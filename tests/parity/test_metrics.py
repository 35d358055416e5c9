import math

import numpy as np
import pytest

from caffe_py.parity.metrics import measure
from caffe_py.parity.sources.arrays import Precision


def test_measures_against_their_formulas(rng):
    reference = rng.normal(size=(3, 50_000))
    ours = reference + rng.normal(size=reference.shape) / 100
    ours[2, 123] += 1
    found, error = measure(ours, reference.ravel()), ours - reference
    assert found.worst_index == (2, 123)
    assert (found.ours, found.reference) == (ours[2, 123], reference[2, 123])
    assert found.relative_error == pytest.approx(abs(error).max() / abs(reference).max())
    norms = np.linalg.norm(ours) * np.linalg.norm(reference)
    assert found.cosine == pytest.approx((ours * reference).sum() / norms)
    assert found.sqnr == pytest.approx(10 * math.log10((reference**2).sum() / (error**2).sum()))


def test_printed_precision_is_not_counted_against_a_layer():
    found = measure(np.array([2.004, 1.0]), np.array([2.0, 1.0]), Precision(absolute=0.003))
    assert (found.relative_error, found.needed_tolerance) == pytest.approx((0.002, 0.0005))


@pytest.mark.parametrize(
    ("ours", "reference", "needed"),
    [
        ([0, 0], [0, 0], 0),
        ([1e-3, 0], [0, 0], 1),
        ([np.inf, 1], [np.inf, 1], 0),
        ([np.inf, 1], [-np.inf, 1], math.inf),
        ([np.nan, 1], [np.nan, 1], math.inf),
        ([3e38, 1], [-3e38, 1], 2),
        ([1, 2], [1, 2, 3], math.inf),
        ([], [], 0),
    ],
)
def test_edge_cases(ours, reference, needed):
    with np.errstate(all="ignore"):
        assert measure(np.float32(ours), np.float32(reference)).needed_tolerance == needed


def test_the_worst_value_is_found_far_into_a_large_array(rng):
    reference = rng.normal(size=(3, 100_000)).astype(np.float32)
    reference[2, 5] = np.inf
    ours = reference.copy()
    ours[0, 7] += 0.25
    ours[2, 9] -= 0.5
    metrics = measure(ours, reference)
    assert metrics.worst_index == (2, 9)
    assert metrics.max_error == pytest.approx(0.5)

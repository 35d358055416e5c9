"""The CUDA form of each kernel without a body against its CPU form, on ties and NaN."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from caffe_py.maths import matching, rois, suppression
from caffe_py.maths.rois import Samples
from caffe_py.runtime.device import to_host

seeds = pytest.mark.parametrize("seed", range(12))


@pytest.fixture
def agree(gpu):
    """agree(kernel, *arguments) compares what it returns and what it leaves in its arguments."""

    def moved(value):
        if isinstance(value, Samples):
            return value._make(map(moved, value))
        return gpu.xp.asarray(value) if isinstance(value, np.ndarray) else value

    def run(kernel, arguments):
        result = kernel(*arguments)
        values = [*arguments, *(result if isinstance(result, tuple) else [result])]
        return [to_host(value) for value in values if getattr(value, "ndim", 0)]

    def check(kernel, *arguments, tolerance=0):
        found = run(kernel, [moved(argument) for argument in arguments])
        for ours, expected in zip(found, run(kernel, arguments), strict=True):
            assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape)
            if tolerance:
                assert_allclose(ours, expected, tolerance, tolerance)
            else:
                assert_array_equal(ours, expected)

    return check


def spoiled(rng, values):
    """In half of all draws, a few values are not finite."""
    values = np.array(values, np.float32)
    hit = rng.random(values.shape) < rng.choice([0, 0.03])
    values[hit] = rng.choice([np.nan, np.inf, -np.inf], hit.sum())
    return values


def grid_boxes(rng, *shape):
    """Many of their overlaps tie, or equal a threshold."""
    low = rng.integers(6, size=(*shape, 2))
    return np.float32(np.concatenate([low, low + rng.integers(5, size=low.shape)], -1) / 10)


@seeds
def test_nms(agree, seed):
    rng = np.random.default_rng(seed)
    boxes = spoiled(rng, grid_boxes(rng, [0, 1, 600][min(seed, 2)]))
    settings = [0.0, 0.5, 0.8], [1.0, 0.99], [False, True], [-1, -1, 0, 7]
    agree(suppression.nms, boxes, *(rng.choice(options).item() for options in settings))


@seeds
def test_detect(agree, seed):
    rng = np.random.default_rng(seed)
    images, count, classes = 2, 90, 4
    offsets = spoiled(rng, rng.integers(-1, 2, (images, count, rng.choice([1, classes]), 4)))
    scores = spoiled(rng, rng.integers(8, size=(images, count, classes)) / 8)
    rules = suppression.Rules(
        int(rng.choice([-1, 0, 2, 9])),
        *np.float32([rng.choice([-np.inf, 0.25]), 0.6, rng.choice([1, 0.9])]),
        *rng.choice([-1, -1, 20, 40, 0], 2, p=[0.2, 0.2, 0.3, 0.25, 0.05]).tolist(),
        1 + seed % 3,
        np.float32(rng.integers(2)),
        bool(seed % 2),
        *np.float32([0.7, 0.9]),
    )
    priors, variances = grid_boxes(rng, rng.choice([1, images]), count), grid_boxes(rng, count)
    agree(suppression.detect, offsets, scores, priors, variances, rules, tolerance=1e-6)


@seeds
def test_match(agree, seed):
    rng = np.random.default_rng(seed)
    starts, sets = np.cumsum([0, 0, 1, 40]), rng.choice([1, 3])
    boxes = spoiled(rng, grid_boxes(rng, sets, rng.choice([20, 300])))
    ignored, threshold = rng.random(boxes.shape[:2]) < 0.2, [0, 0.5, np.inf][seed % 3]
    agree(matching.match, boxes, ignored, grid_boxes(rng, starts[-1]), starts, threshold)


def test_rois_that_are_huge_inverted_or_left_out(agree, rng):
    def samples(starts, sizes, numbers):
        return Samples(np.float32(starts)[:, None], np.float32(sizes), np.array(numbers))

    rows = samples([-1e5, 4, -1, 2, 0], [2e5, -3, 8, 0, 1], [200_000, 2, 3, 0, 1])
    columns = samples([1, -30, 5.5, 2, 0], [2, 90, 1, 1, 1], [2, 1024, 2, 1, 1])
    features, images = np.float32(rng.normal(size=(2, 3, 5, 6))), np.int32([0, 1, 1, 0, -1])
    for backward in (False, True):
        pooled = np.ones((5, 3, 1, 1), np.float32)
        agree(rois.sample_bins, features, images, rows, columns, pooled, backward, tolerance=1e-6)

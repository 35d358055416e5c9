import numpy as np
import pytest

from caffe_py.maths.boxes import join, pairwise_iou
from caffe_py.maths.matching import IGNORED, UNMATCHED, hardest, match


def naive_match(boxes, ignored, truths, threshold):
    overlaps = pairwise_iou(boxes, truths) * ~ignored[:, None]
    matches, free = np.where(ignored, IGNORED, UNMATCHED), overlaps.copy()
    while free.max(initial=0) > 0:
        box, truth = np.unravel_index(free.argmax(), free.shape)
        matches[box], free[box], free[:, truth] = truth, 0, 0
    best = overlaps.max(axis=1, initial=0)
    for box in np.flatnonzero((matches == UNMATCHED) & (best >= threshold) & (best > 0)):
        matches[box] = overlaps[box].argmax()
    return matches, best


def boxes_on_a_grid(rng, *shape):
    """Few distinct boxes, so that overlaps tie."""
    low = rng.integers(0, 5, (*shape, 2))
    return join(low, low + rng.integers(1, 4, (*shape, 2))).astype(np.float32)


@pytest.mark.parametrize("threshold", [0, 0.5, np.inf])
@pytest.mark.parametrize("count", [3, 60])
@pytest.mark.parametrize("sets", [1, 4])
def test_match_agrees_with_the_definition(rng, sets, count, threshold):
    boxes, ignored = boxes_on_a_grid(rng, sets, count), rng.random((sets, count)) < 0.2
    truths, starts = boxes_on_a_grid(rng, 30), np.array([0, 1, 1, 8, 30])
    matches, overlaps = match(boxes, ignored, truths, starts, threshold)
    for job in range(4):
        own = truths[starts[job] : starts[job + 1]]
        expected, best = naive_match(boxes[job % sets], ignored[job % sets], own, threshold)
        assert matches[job].tolist() == (expected + starts[job] * (expected >= 0)).tolist()
        assert overlaps[job].tolist() == best.tolist()


def test_hardest_is_a_stable_sort_of_the_eligible(rng):
    losses = rng.choice([-np.inf, -2, -1, -0.0, 0, 1e-40, 1, 3, np.inf], (5, 70))
    eligible, quotas = rng.random((5, 70)) < 0.7, np.array([0, 1, 20, 30, 500])
    picked = hardest(losses, eligible, quotas)
    for row, quota in enumerate(quotas):
        order = [i for i in np.argsort(-losses[row], kind="stable") if eligible[row, i]]
        assert np.flatnonzero(picked[row]).tolist() == sorted(order[:quota])

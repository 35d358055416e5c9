import numpy as np
import pytest

from caffe_py.maths.boxes import pairwise_iou, to_corners
from caffe_py.maths.suppression import nms


def naive_nms(boxes, threshold, eta, pixels):
    overlaps, kept = pairwise_iou(boxes, boxes, pixels), []
    for i in range(len(boxes)):
        if (overlaps[i, kept] <= threshold).all():
            kept.append(i)
            threshold *= eta if threshold > 0.5 else 1
    return kept


@pytest.mark.parametrize("pixels", [False, True])
@pytest.mark.parametrize(("threshold", "eta"), [(0, 1), (0.45, 1), (0.9, 0.99), (1, 1)])
@pytest.mark.parametrize("count", [0, 1, 32, 33, 300])
def test_agrees_with_the_definition(rng, count, threshold, eta, pixels):
    boxes = to_corners(rng.random((count, 4), np.float32) * 30)
    expected = naive_nms(boxes, threshold, eta, pixels)
    assert nms(boxes, threshold, eta, pixels).tolist() == expected
    for most in (0, 5, 1000):
        assert nms(boxes, threshold, eta, pixels, most).tolist() == expected[:most]


def test_an_iou_equal_to_the_threshold_survives():
    boxes = np.array([[0, 0, 2, 2], [0, 0, 2, 1]])
    assert nms(boxes, 0.5).tolist() == [0, 1]
    assert nms(boxes, 0.499).tolist() == [0]


def test_a_shrunken_threshold_applies_against_all_earlier_survivors():
    boxes = np.array([[0, 0, 10, 10], [20, 20, 30, 30], [0, 0, 10, 6]])
    assert nms(boxes, 0.8, eta=0.9).tolist() == [0, 1, 2]  # 0.648 by then
    assert nms(boxes, 0.8, eta=0.8).tolist() == [0, 1]  # 0.64 after the first, but 0.512 by then


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_boxes_that_are_not_finite_give_valid_indices(rng, value):
    boxes = to_corners(rng.random((200, 4)))
    boxes[rng.random(boxes.shape) < 0.2] = value
    kept = nms(boxes, 0.5).tolist()
    assert kept[0] == 0
    assert kept == sorted(set(kept) & set(range(200)))

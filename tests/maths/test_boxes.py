import numpy as np
import pytest
from numpy.testing import assert_allclose

from caffe_py.maths import boxes
from caffe_py.proto.caffe_pb2 import PriorBoxParameter


def test_iou_of_overlapping_touching_inverted_and_empty_boxes():
    first = np.array([[0, 0, 2, 2], [1, 1, 1, 1]], np.float32)
    second = np.array([[1, 0, 3, 2], [2, 0, 4, 2], [2, 2, 0, 0], [1, 1, 1, 1]], np.float32)
    assert_allclose(boxes.pairwise_iou(first, second), [[1 / 3, 0, 0, 0], [0, 0, 0, 0]])
    assert_allclose(boxes.iou(first[0], second, pixels=True), [6 / 12, 3 / 15, 0, 1 / 9])


def test_conversion_and_clipping():
    corners = np.array([-1.0, 2, 5, 10])
    assert [*boxes.centres(corners), *boxes.sizes(corners)] == [2, 6, 6, 8]
    assert boxes.to_corners(np.array([2.0, 6, 6, 8])).tolist() == corners.tolist()
    assert boxes.clip(corners, width=4, height=9).tolist() == [0, 2, 4, 9]


@pytest.mark.parametrize(
    ("name", "offsets"),
    [
        ("CORNER", [1, 2, 3, 0]),
        ("CORNER_SIZE", [0.5, 0.5, 1.5, 0]),
        ("CENTER_SIZE", [1, 0.25, np.log(2), np.log(0.5)]),
    ],
)
def test_codings(name, offsets):
    coding = boxes.CODINGS[PriorBoxParameter.CodeType.Value(name)]
    prior, box = np.array([0.0, 0, 2, 4]), np.array([1.0, 2, 5, 4])
    assert_allclose(coding.encode(box, prior), offsets)
    assert_allclose(coding.decode(np.array(offsets), prior), box)

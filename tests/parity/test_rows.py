"""The forms are those of Caffe, OpenCV 4.14, OpenVINO 2026.4, ncnn and TensorRT's NMS plugin."""

import numpy as np
import pytest

from caffe_py.parity.sources.rows import detection_rows

A, B = [1, 0.75, 0.125, 0.25, 0.5, 1.125], [3, 1, 0, 0, 1, 1]
ZEROS, END = [0] * 7, [-1, 0, 0, 0, 0, 0, 0]
BATCH = [[0, *A], [0, *B], [1, *A]]


def read(rows):
    found = detection_rows(np.array(rows, np.float32))
    return None if found is None else found.tolist()


def tensorrt(image):
    return [image, -1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    "form",
    [
        [[BATCH]],
        [[[*BATCH, ZEROS, ZEROS, ZEROS]]],
        [[[*BATCH, END, ZEROS, ZEROS]]],
        [[[*BATCH, END, END, END]]],
        [[[*BATCH[:2], tensorrt(0)]], [[BATCH[2], tensorrt(1), tensorrt(1)]]],
    ],
)
@pytest.mark.parametrize("shape", [None, (-1,), (1, -1, 1, 1), (-1, 7)])
def test_padding_is_left_out(form, shape):
    assert read(np.reshape(form, shape) if shape else form) == BATCH


@pytest.mark.parametrize("count", [1, 2, 6, 7, 14])
@pytest.mark.parametrize("box", [A, B[:2] + A[2:]])
def test_ncnn_has_no_image_column(count, box):
    for form in ([box] * count, [[box] * count], box * count, [0, *box] * count):
        assert read(form) == [[0, *box]] * count


def test_stacked_lists_are_the_images_of_a_batch():
    assert read([[A, B], [A, [0] * 6]]) == BATCH
    assert read([[*BATCH[:2], END], [BATCH[2], END, ZEROS]]) == BATCH


@pytest.mark.parametrize(
    "form", [[], [[0] + [-1] * 6, [1] + [-1] * 6], [END, ZEROS], [ZEROS], [tensorrt(0)]]
)
def test_no_boxes(form):
    assert read(form) == []


@pytest.mark.parametrize(
    "row",
    [
        [0, -1, *A[1:]],
        [-1, *A],
        [0, 2, 0, 0, 0, 0, 0],
        [0, 0, 0.5, 0, 0, 0, 0],
        [0, 0, 0, *A[2:]],
        [0, 1, -1, -1, -1, -1, -1],
    ],
)
def test_a_wrong_box_is_not_taken_for_padding(row):
    assert read([row, ZEROS]) == [row]


def test_nan_is_not_taken_for_padding():
    assert np.isnan(read([0, -1] + [np.nan] * 5)).sum() == 5


def test_a_box_after_the_end_mark_belongs_to_no_image():
    assert read([BATCH[0], END, BATCH[1]]) == [BATCH[0], [-1, *B]]


@pytest.mark.parametrize("form", [[A[1:]], [[i, 0, *A] for i in range(7)], [A[::-1]], 0.5])
def test_other_arrays_are_not_rows(form):
    assert read(form) is None

import cv2
import numpy as np
import pytest
from PIL import Image

import caffe
from caffe.proto import caffe_pb2


def test_resize_treats_pixels_as_areas_on_a_ground_of_the_smallest_value():
    row = np.array([[[2.0], [6.0], [10.0]]])
    assert caffe.io.resize_image(row, (1, 6)).ravel().tolist() == [2, 3, 5, 7, 9, 8]


def test_shrinking_is_plain_bilinear(rng):
    image = rng.random((31, 40, 3), np.float32)
    resized = caffe.io.resize_image(image, (12, 17))
    np.testing.assert_allclose(resized, cv2.resize(image, (17, 12)), atol=1e-5)


def test_anti_aliasing_is_a_gaussian_blur_first(rng):
    image = rng.random((30, 30, 3), np.float32)
    image[0, 0] = 0
    blurred = cv2.GaussianBlur(image, (9, 9), 1, borderType=cv2.BORDER_CONSTANT)
    resized = caffe.io.resize_image(image, (10, 10), anti_aliasing=True)
    np.testing.assert_allclose(resized, blurred[1::3, 1::3], atol=1e-5)


def test_other_channel_counts_keep_the_corners():
    row = np.array([[[2.0, 0], [6.0, 0]]])
    assert caffe.io.resize_image(row, (1, 5))[0, :, 0].tolist() == [2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("pixel", "dtype", "rgb", "grey"),
    [
        ([255, 51, 0], np.uint8, [1, 0.2, 0], 0.2125 + 0.2 * 0.7154),
        ([0, 0, 255, 7], np.uint8, [0, 0, 1], 0.0721),
        (51, np.uint8, [0.2] * 3, 0.2),
        (13107, np.uint16, [0.2] * 3, 0.2),
    ],
)
def test_load_image(tmp_path, pixel, dtype, rgb, grey):
    path = tmp_path / "ü.png"
    Image.fromarray(np.array([[pixel]], dtype)).save(path)
    assert caffe.io.load_image(path).dtype == np.float32
    np.testing.assert_allclose(caffe.io.load_image(path), [[rgb]], rtol=1e-6)
    np.testing.assert_allclose(caffe.io.load_image(path, color=False), [[[grey]]], rtol=1e-6)


def test_a_bad_image_is_an_os_error(tmp_path):
    (tmp_path / "page.jpg").write_text("<html>")
    with pytest.raises(OSError, match=r"page\.jpg"):
        caffe.io.load_image(tmp_path / "page.jpg")


def test_transformer_goes_there_and_back_and_leaves_its_input(rng):
    image = rng.random((4, 5, 3), np.float32)
    before, mean = image.copy(), np.array([10, 20, 30])
    transformer = caffe.io.Transformer({"data": (1, 3, 4, 5)})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_raw_scale("data", 255)
    transformer.preprocess("data", image)
    assert (image == before).all()
    transformer.set_channel_swap("data", (2, 1, 0))
    transformer.set_mean("data", mean)
    transformer.set_input_scale("data", 0.5)
    blob = transformer.preprocess("data", image)
    expected = (image[:, :, ::-1] * 255 - mean) / 2
    np.testing.assert_allclose(blob, expected.transpose(2, 0, 1), atol=1e-4)
    np.testing.assert_allclose(transformer.deprocess("data", blob[None]), image, atol=1e-6)


def test_a_mean_image_is_resized_and_a_wrong_one_refused():
    transformer = caffe.io.Transformer({"data": (1, 3, 4, 5)})
    transformer.set_mean("data", np.full((3, 9, 9), 7.0))
    np.testing.assert_array_equal(transformer.mean["data"], np.full((3, 4, 5), 7))
    with pytest.raises(ValueError, match=r"\(2,\)"):
        transformer.set_mean("data", np.ones(2))


def test_oversample():
    crops = caffe.io.oversample([np.arange(12).reshape(3, 4, 1)], (1, 2))
    five = [[0, 1], [2, 3], [8, 9], [10, 11], [5, 6]]
    assert crops.squeeze().tolist() == five + [pair[::-1] for pair in five]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_messages_round_trip(dtype):
    array = np.arange(24, dtype=dtype).reshape(2, 3, 4)
    datum = caffe.io.array_to_datum(array, label=5)
    assert (datum.label, bool(datum.data)) == (5, dtype == np.uint8)
    np.testing.assert_array_equal(caffe.io.datum_to_array(datum), array)
    vector = caffe.io.arraylist_to_blobprotovector_str([array])
    np.testing.assert_array_equal(caffe.io.blobprotovector_str_to_arraylist(vector), [array])


def test_a_blob_without_its_shape_is_a_value_error():
    with pytest.raises(ValueError):
        caffe.io.blobproto_to_array(caffe_pb2.BlobProto(data=[1, 2]))

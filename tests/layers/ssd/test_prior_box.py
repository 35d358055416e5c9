import numpy as np
import pytest
from numpy.testing import assert_allclose

from caffe_py.errors import LimitError, ModelError

BOTTOMS = {"features": np.zeros((1, 1, 3, 2)), "image": np.zeros((1, 1, 60, 50))}


def layer(settings):
    return f'type: "PriorBox" prior_box_param {{ {settings} }}'


def test_order_of_a_cell_and_truncated_sizes(one_layer):
    net = one_layer(layer("min_size: 4.9 max_size: 9.9 aspect_ratio: [4, 1, 0.25]"), **BOTTOMS)
    corners, variances = net.forward()["out"].reshape(2, 3, 2, 4, 4)
    halves = np.array([[2, 2], [3, 3], [4, 1], [1, 4]])
    centre = np.array([12.5, 30])
    expected = np.hstack([centre - halves, centre + halves]) / [50, 60, 50, 60]
    assert_allclose(corners[1, 0], expected, rtol=1e-6)
    assert (variances == np.float32(0.1)).all()


def test_follows_the_shapes_and_survives_writes_to_its_top(one_layer):
    net = one_layer(layer("min_size: 10"), **BOTTOMS)
    for height, width in [(60, 50), (30, 50), (30, 50), (60, 100)]:
        net.blobs["image"].reshape(1, 1, height, width)
        priors = net.forward()["out"]
        assert_allclose(priors[0, 0, 2:4], [1 / 4 + 5 / width, 1 / 6 + 5 / height], rtol=1e-6)
        priors[...] = 0


@pytest.mark.parametrize(
    "settings",
    [
        "width: [10.5, 40] height: [70, 3.25]",
        "width: 30 height: 7 step: 8 clip: false offset_h: [0.5, 1] offset_w: [0.5, 0.25]",
        "min_size: 20.7 max_size: 44.4 aspect_ratio: 2 offset_h: [0, 1] offset_w: [0.5, 0.5]",
    ],
)
@pytest.mark.opencv4
def test_opencvs_fields(one_layer, in_opencv, settings):
    text = layer(f"{settings} variance: [0.1, 0.1, 0.2, 0.2]")
    assert_allclose(
        one_layer(text, **BOTTOMS).forward()["out"], in_opencv(text, **BOTTOMS), atol=1e-6
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("", "min_size must be given"),
        ("min_size: nan", "min_size must be above 0"),
        ("min_size: 5 aspect_ratio: 0", "aspect_ratio must be above 0"),
        ("min_size: 5 max_size: 5", "larger value"),
        ("min_size: [5, 6] max_size: 9", "larger value"),
        ("min_size: 5 variance: [1, 2]", "once or four times"),
        ("min_size: 5 step_h: 2", "both step_h and step_w"),
        ("min_size: 5 img_size: 2 img_h: 2 img_w: 2", "either img_size"),
        ("min_size: 5 width: 2 height: 2", "without min_size"),
        ("min_size: 5 offset_h: 1", "equally often"),
    ],
)
def test_bad_settings(one_layer, settings, message):
    with pytest.raises(ModelError, match=message):
        one_layer(layer(settings), **BOTTOMS)


def test_needs_an_image_size(one_layer):
    with pytest.raises(ModelError, match="second bottom"):
        one_layer(layer("min_size: 5"), features=BOTTOMS["features"])


def test_limit_on_priors_in_a_cell(one_layer):
    many = list(range(1, 100))
    with pytest.raises(LimitError, match="priors a cell"):
        one_layer(layer(f"min_size: {many} aspect_ratio: {many}"), **BOTTOMS)

import numpy as np
import pytest

from caffe_layers.loss.smooth_l1 import smooth_l1
from caffe_py.errors import ShapeError
from caffe_py.testing import check_gradient


def test_terms_and_slopes():
    terms, slopes = smooth_l1(np.array([-3, -0.125, 0, 0.25, np.inf]), sigma=2)
    assert terms.tolist() == [2.875, 0.03125, 0, 0.125, np.inf]
    assert slopes.tolist() == [-1, -0.5, 0, 1, 1]


@pytest.mark.parametrize("bottoms", [2, 4])
def test_gradient(bottoms, rng):
    layer = 'type: "SmoothL1Loss" smooth_l1_loss_param { sigma: 1.5 }'
    check_gradient(layer, *rng.normal(size=(bottoms, 3, 8)))


def test_bottoms_of_other_shapes_are_refused(make_net):
    with pytest.raises(ShapeError, match=r"\(2, 4\) and \(4, 2\)"):
        make_net("""
            input: "a" input_shape { dim: [2, 4] } input: "b" input_shape { dim: [4, 2] }
            layer { name: "loss" type: "SmoothL1Loss" bottom: ["a", "b"] }""")

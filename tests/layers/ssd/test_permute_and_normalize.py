import numpy as np
import pytest
from numpy.testing import assert_allclose

from caffe_py.errors import ModelError, ShapeError


@pytest.mark.parametrize("order", ["[0, 0]", "3"])
def test_permute_refuses_bad_orders(one_layer, order):
    with pytest.raises(ModelError, match="at most once"):
        one_layer(f'type: "Permute" permute_param {{ order: {order} }}', x=np.zeros((1, 2, 3)))


def test_normalize_has_a_scale_gradient_at_scale_zero(one_layer):
    net = one_layer('type: "Normalize" norm_param { channel_shared: false }', x=[[3, 4]])
    net.params["subject"][0].data[...] = 0
    net.forward()
    net.backward(out=np.ones((1, 2)))
    assert_allclose(net.params["subject"][0].diff, [0.6, 0.8], rtol=1e-6)


def test_normalize_follows_the_batch_but_not_the_channels(one_layer):
    net = one_layer('type: "Normalize" norm_param { channel_shared: false }', x=[[3, 4]])
    net.blobs["x"].reshape(2, 2)
    assert_allclose(net.forward(x=[[3, 4], [0, 2]])["out"], [[0.6, 0.8], [0, 1]], rtol=1e-6)
    net.blobs["x"].reshape(2, 3)
    with pytest.raises(ShapeError, match="Expected 2 channels"):
        net.forward()

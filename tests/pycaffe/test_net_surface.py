import numpy as np
import pytest

import caffe

NET = """
force_backward: true
input: "x" input_shape { dim: 2 dim: 3 }
layer { name: "double" type: "Power" bottom: "x" top: "y" power_param { scale: 2 } }
layer { name: "square" type: "Power" bottom: "y" top: "z" power_param { power: 2 } }
"""


def test_blobs_by_number(make_net):
    net = make_net(NET)
    assert (net._inputs, net._outputs, net._bottom_ids(2), net._top_ids(2)) == ([0], [2], [1], [2])
    assert net._blobs[1] is net.blobs["y"]
    assert "x (2, 3)" in repr(net)


def test_any_number_of_samples(make_net, rng):
    net = make_net(NET)
    x, dz = rng.normal(size=(2, 5, 3))
    np.testing.assert_allclose(net.forward_all(["y"], x=x)["y"], 2 * x, rtol=1e-6)
    values, gradients = net.forward_backward_all(x=x, z=dz)
    np.testing.assert_allclose(values["z"], 4 * x * x, rtol=1e-5)
    np.testing.assert_allclose(gradients["x"], 8 * x * dz, rtol=1e-5)


def test_partial_backward_gives_the_bottoms_of_its_last_layer(make_net):
    net = make_net(NET)
    net.forward(x=np.ones((2, 3)))
    gradients = net.backward(end="square", z=np.ones((2, 3)))
    assert list(gradients) == ["y"]
    assert (gradients["y"] == 4).all()


def test_callbacks_surround_each_layer(make_net):
    net, calls = make_net(NET), []
    for moment in ("before_forward", "after_forward", "before_backward", "after_backward"):
        getattr(net, moment)(lambda index, moment=moment: calls.append(f"{moment[0]}{index}"))
    net.forward()
    net.backward()
    assert " ".join(calls) == "b0 a0 b1 a1 b2 a2 b2 a2 b1 a1 b0 a0"


def test_errors_are_those_that_scripts_catch(make_net, tmp_path):
    net = make_net(NET)
    with pytest.raises(ValueError, match=r'^The net has no layer "sqare"\. Did you mean "square"'):
        net.forward(end="sqare")
    with pytest.raises(KeyError):
        net.forward(["w"])
    with pytest.raises(ValueError, match="reshape"):
        net.forward(x=np.ones((2, 4)))
    with pytest.raises(RuntimeError):
        caffe.Net(tmp_path / "absent.prototxt", caffe.TEST)

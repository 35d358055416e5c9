"""Rarer pycaffe habits: feeding inner blobs, resizing one input of two, and partial weights."""

import numpy as np
import pytest

import caffe_py
from caffe_py.errors import WeightsError
from caffe_py.formats.prototxt import parse_net


def source(name):
    return f"""layer {{ name: "{name}" type: "Input" top: "{name}"
                        input_param {{ shape {{ dim: 2 dim: 3 dim: 4 dim: 4 }} }} }}"""


def layer(kind, bottom, top, settings=""):
    return f'layer {{ name: "{top}" type: "{kind}" bottom: "{bottom}" top: "{top}" {settings} }}'


def times(factor, bottom, top):
    return layer("Scale", bottom, top, f"scale_param {{ filler {{ value: {factor} }} }}")


def conv(bottom, top):
    settings = 'num_output: 3 kernel_size: 1 weight_filler { type: "msra" }'
    return layer("Convolution", bottom, top, f"convolution_param {{ {settings} }}")


def build(*layers, **options):
    return caffe_py.Net(parse_net("\n".join(layers)), **options)


X = np.random.default_rng(0).standard_normal((2, 3, 4, 4), np.float32)
CHAIN = source("x"), times(2, "x", "a"), times(4, "a", "b"), times(8, "b", "c")


@pytest.mark.parametrize("kept", [[], ["a"]])
@pytest.mark.parametrize("batch", [1, 3])
def test_an_inner_blob_can_be_resized_and_fed(batch, kept):
    net = build(*CHAIN)
    net.forward(x=X, blobs=kept)
    net.blobs["a"].reshape(batch, 3, 4, 4)
    net.blobs["a"].data[...] = 1
    np.testing.assert_array_equal(net.forward(start="b")["c"], np.full((batch, 3, 4, 4), 32))
    np.testing.assert_array_equal(net.forward()["c"], 64 * X)


def test_a_pass_restores_the_shape_of_a_skipped_blob():
    net = build(*CHAIN)
    net.forward(x=X)
    net.blobs["b"].reshape(1)
    net.forward()
    np.testing.assert_array_equal(net.blobs["b"].data, 8 * X)


@pytest.mark.parametrize("between", ["", layer("BNLL", "c", "d")], ids=["one program", "two"])
def test_resizing_one_input_keeps_the_other_branch(between):
    net = build(source("y"), *CHAIN, between, times(2, "y", "p"), times(2, "p", "q"))
    net.forward(x=X, y=X)
    net.blobs["y"].reshape(5, 3, 4, 4)
    net.reshape()
    np.testing.assert_array_equal(net.blobs["a"].data, 2 * X)
    assert net.blobs["p"].data.shape == (5, 3, 4, 4)


def test_an_unnamed_loss_is_among_the_blobs():
    net = build(*CHAIN, 'layer { name: "loss" type: "EuclideanLoss" bottom: "c" bottom: "x" }')
    net.forward(x=X)
    assert net.outputs == []
    assert net.blobs["(automatic)"].data == pytest.approx(((63 * X) ** 2).sum() / 4, rel=1e-5)


TRUNK = source("x"), conv("x", "a"), times(20, "a", "norm")


@pytest.fixture
def weights(tmp_path):
    build(*TRUNK).save(tmp_path / "trunk.caffemodel")
    return tmp_path / "trunk.caffemodel"


def test_only_layers_that_run_need_weights(weights):
    net = build(*TRUNK, conv("norm", "head"), weights=weights)
    expected = build(*TRUNK, weights=weights).forward(x=X)["norm"]
    np.testing.assert_allclose(net.forward(x=X, end="norm")["norm"], expected, atol=1e-4)
    for start in ("head", None):
        with pytest.raises(WeightsError, match='"head"'):
            net.forward(start=start)


def test_a_test_net_may_use_the_new_layers_of_a_training_net(weights):
    train = build(*TRUNK, conv("norm", "head"), phase=caffe_py.TRAIN)
    test = build(*TRUNK, conv("norm", "head"))
    test.share_with(train)
    test.copy_from(weights)
    np.testing.assert_allclose(test.forward(x=X)["head"], train.forward(x=X)["head"], atol=1e-3)


def test_sharing_does_not_hide_missing_weights(weights):
    net = build(*TRUNK, conv("norm", "head"))
    net.share_with(build(*TRUNK, conv("norm", "head"), weights=weights))
    with pytest.raises(WeightsError, match=r'trunk\.caffemodel has no weights for layer "head"'):
        net.forward()


def test_a_constant_does_not_replace_weights_that_were_renamed(weights):
    with pytest.raises(WeightsError, match='"norm1"'):
        build(*TRUNK[:2], times(20, "a", "norm1"), weights=weights).forward()
    added = build(*TRUNK, times(2, "norm", "twice"), weights=weights)
    np.testing.assert_allclose(added.forward(x=X)["twice"], 2 * added.blobs["norm"].data, atol=1e-4)

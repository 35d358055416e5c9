"""Other forks' layers against independent formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import caffe_py


def output(net, index=0):
    return net.blobs[f"y{index}"].data


@pytest.fixture
def x(rng):
    return rng.standard_normal((2, 6, 5, 7))


@pytest.fixture
def vectors(rng):
    return rng.uniform(0.5, 2, (4, 1, 6, 1, 1))


@pytest.mark.parametrize(
    ("layer", "slope"),
    [
        ('type: "ReLU6"', 0),
        ('type: "ReLU6" relu6_param { negative_slope: 0.5 }', 0.5),
        ('type: "ReLU" relu_param { relu6: true }', 0),
    ],
)
def test_relu6(run_layer, layer, slope):
    assert_array_equal(output(run_layer(layer, [-2, 3, 8, np.nan])), [-2 * slope, 3, 6, np.nan])


def test_segnet_bn(run_layer, x, vectors):
    scale, shift = vectors[:2]
    net = run_layer('type: "BN" bn_param { bn_mode: INFERENCE }', x, params=vectors)
    assert_allclose(output(net), x * scale + shift, atol=1e-5)
    net = run_layer('type: "BN" bn_param { bn_mode: LEARN }', x, params=vectors, tops=3)
    mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
    for i, expected in enumerate([(x - mean) / np.sqrt(variance) * scale + shift, mean, variance]):
        assert_allclose(output(net, i), expected, atol=1e-5)


@pytest.mark.parametrize("phase", [caffe_py.TRAIN, caffe_py.TEST])
@pytest.mark.parametrize("frozen", [True, False])
def test_pspnet_bn(run_layer, x, vectors, phase, frozen):
    layer = f'type: "BN" bn_param {{ frozen: {frozen} momentum: 0.75 eps: 0.01 }}'
    net = run_layer(layer, x, params=vectors, phase=phase)
    slope, bias, *stored = vectors
    learning = phase == caffe_py.TRAIN and not frozen
    batch = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
    mean, variance = used = batch if learning else stored
    assert_allclose(output(net), (x - mean) / np.sqrt(variance + 0.01) * slope + bias, atol=1e-5)
    for blob, old, new in zip(net.params["it"][2:], stored, used, strict=True):
        assert_allclose(blob.data, 0.75 * old + 0.25 * new, atol=1e-6)
    assert [p.lr_mult for p in net.learnable] == [not frozen, not frozen, 0, 0]


def test_nearest_upsample(run_layer, x):
    net = run_layer('type: "Upsample" upsample_param { scale: 3 }', x)
    assert_allclose(output(net), np.kron(x, np.ones((3, 3))), atol=1e-6)


@pytest.mark.parametrize("size", ["upsample_h: 5 upsample_w: 7", "pad_out_h: true pad_out_w: true"])
def test_upsample_undoes_max_pooling(run_layer, x, size):
    pooled = run_layer('type: "Pooling" pooling_param { kernel_size: 2 stride: 2 }', x, tops=2)
    net = run_layer(
        f'type: "Upsample" upsample_param {{ {size} }}', output(pooled), output(pooled, 1)
    )
    padded = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=-9)
    peaks = np.kron(padded.reshape(2, 6, 3, 2, 4, 2).max((3, 5)), np.ones((2, 2)))[..., :5, :7]
    assert_allclose(output(net), x * (x == peaks), atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "size", "margin"),
    [
        ("zoom_factor: 3", (13, 19), 0),
        ("shrink_factor: 2", (3, 4), 0),
        ("shrink_factor: 3 zoom_factor: 2", (3, 5), 0),
        ("height: 1 width: 10", (1, 10), 0),
        ("zoom_factor: 2 pad_beg: -1 pad_end: -1", (5, 9), 1),
    ],
)
def test_interp(run_layer, x, settings, size, margin):
    def resize(line, count):
        return np.interp(np.linspace(0, len(line) - 1, count), np.arange(len(line)), line)

    expected = x[..., margin : 5 - margin, margin : 7 - margin]
    for axis, count in enumerate(size, 2):
        expected = np.apply_along_axis(resize, axis, expected, count)
    net = run_layer(f'type: "Interp" interp_param {{ {settings} }}', x)
    assert_allclose(output(net), expected, atol=1e-5)


def test_shuffle_channel(run_layer, x):
    net = run_layer('type: "ShuffleChannel" shuffle_channel_param { group: 2 }', x)
    assert_allclose(output(net), x[:, [0, 3, 1, 4, 2, 5]], atol=1e-6)


def test_axpy(run_layer, rng, x):
    gate, y = rng.random((2, 6, 1, 1)), rng.random(x.shape)
    assert_allclose(output(run_layer('type: "Axpy"', gate, x, y)), gate * x + y, atol=1e-6)


@pytest.mark.parametrize(("scale_train", "kept", "tested"), [(True, 4 / 3, 1), (False, 1, 0.75)])
def test_dropout(run_layer, scale_train, kept, tested):
    caffe_py.set_random_seed(0)
    layer = f'type: "Dropout" dropout_param {{ dropout_ratio: 0.25 scale_train: {scale_train} }}'
    y = output(run_layer(layer, np.ones(10_000), phase=caffe_py.TRAIN))
    assert_allclose(np.unique(y), [0, kept], rtol=1e-6)
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert_array_equal(output(run_layer(layer, np.ones(3))), tested)

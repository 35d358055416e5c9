"""Skipping an input's zeros changes no sum."""

import numpy as np
import pytest

from caffe_py.backends.cpu import sparse
from caffe_py.backends.workspace import Workspace
from caffe_py.maths import columns
from caffe_py.maths.window import Window
from caffe_py.runtime.pixels import in_layout

from .test_convolution import naive
from .test_exactness import convolution, given, layer

CASES = [  # channels, outputs, size, kernel, stride, dilation
    (64, 128, 9, 1, 1, 1),
    (33, 96, 7, 1, 1, 1),
    (130, 200, 23, 1, 1, 1),
    (200, 320, 2, 1, 1, 1),
    (70, 130, 12, 1, 2, 1),
    (24, 192, 11, 3, 2, 1),
    (40, 128, 13, 3, 2, 2),
]


def draw(rng, channels, outputs, size, kernel, stride, dilation):
    """Mostly zeros, but for some dense rows, so that tasks choose differently."""
    window = Window((kernel,) * 2, (stride,) * 2, (kernel // 2,) * 2, (dilation,) * 2)
    x = rng.standard_normal((3, channels, size, size), np.float32)
    x[1:] *= rng.random(x[1:].shape) < 0.2
    x[2, :, 0] = 0
    weights = rng.standard_normal((outputs, channels, kernel, kernel), np.float32)
    dy = rng.standard_normal((3, outputs, *window.output_size(x.shape[2:])), np.float32)
    return x, weights, dy * (rng.random(dy.shape) < 0.3), window


def all_three(x, weights, dy, window):
    x, dy = in_layout(x, True), in_layout(dy, True)
    y, dx, dweights = np.empty(dy.shape, "f"), np.empty(x.shape, "f"), np.zeros_like(weights)
    with Workspace():
        columns.convolve(x, weights, None, window, 1, y)
        columns.convolve_transposed(dy, weights, window, 1, dx)
        columns.add_weight_gradient(x, dy, window, 1, dweights)
    return y, dx, dweights


@pytest.mark.parametrize("case", CASES)
def test_the_sums_are_the_dense_kernels(rng, monkeypatch, case):
    x, weights, dy, window = draw(rng, *case)
    units, panels_per_unit = [], sparse.panels_per_unit
    monkeypatch.setattr(
        sparse, "panels_per_unit", lambda *a: units.append(panels_per_unit(*a)) or units[-1]
    )
    found = all_three(x, weights, dy, window)
    assert max(units) > 1
    monkeypatch.setattr(sparse, "panels_per_unit", lambda *a: 1)
    dense, exact = all_three(x, weights, dy, window), naive(x, weights, dy, window, 1)
    for ours, same, expected in zip(found, dense, exact, strict=True):
        np.testing.assert_array_equal(ours, same)
        np.testing.assert_allclose(ours, expected, rtol=0, atol=2e-5 * abs(expected).max())


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("spoiled", range(3))
@pytest.mark.parametrize("case", CASES[:3])
def test_zero_times_what_is_not_finite_is_nan(rng, case, spoiled, value):
    *arrays, window = draw(rng, *case)
    arrays[0][0] *= rng.random(arrays[0][0].shape) < 0.2
    arrays[spoiled][-1, -2, -1, -1] = arrays[spoiled][1, 5, 0, 0] = value
    with np.errstate(invalid="ignore"):
        exact = naive(*arrays, window, 1)
    for ours, expected in zip(all_three(*arrays, window), exact, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=0, atol=2e-3, equal_nan=True)


def test_the_epilogue_follows_the_last_block(make_net, rng):
    text = given((1, 160, 9, 8)).replace('"x"', '"data"')
    text += layer("ReLU", "data", "x") + convolution(1, 0, outputs=160)
    text += layer("Eltwise", "y x", "sum") + layer("PReLU", "sum", "sum")
    net, exact = (make_net(text, dtype=dtype) for dtype in (np.float32, np.float64))
    for name, blobs in net.params.items():
        for ours, theirs in zip(blobs, exact.params[name], strict=True):
            ours.data[...] = theirs.data[...] = rng.standard_normal(ours.shape, np.float32)
    x = rng.standard_normal((1, 160, 9, 8), np.float32) - 1
    found, expected = (each.forward(data=x)["sum"] for each in (net, exact))
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * abs(expected).max())

"""The tuned convolution kernels against the defining sum, in float64."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caffe_py.backends.cpu import contraction, convolution
from caffe_py.backends.workspace import Workspace
from caffe_py.maths import columns
from caffe_py.maths.window import Window
from caffe_py.runtime import threads

TUNED = columns.convolve, columns.convolve_transposed, columns.add_weight_gradient
BODIES = tuple(kernel.body for kernel in TUNED)


def naive(x, weights, dy, window, groups, forward_only=False):
    """The output, and the gradients of input and weights, one tap at a time."""
    (ph, pw), (sh, sw), (dh, dw) = window.pad, window.stride, window.dilation
    padded = np.pad(x.astype(float), ((0, 0), (0, 0), (ph, ph), (pw, pw)))
    y, dx, dweights = np.zeros(dy.shape), np.zeros(padded.shape), np.zeros(weights.shape)
    outputs, channels = len(weights) // groups, weights.shape[1]
    for group, i, j in itertools.product(range(groups), *map(range, window.kernel)):
        o = slice(group * outputs, (group + 1) * outputs)
        c = slice(group * channels, (group + 1) * channels)
        rows = slice(i * dh, i * dh + (dy.shape[2] - 1) * sh + 1, sh)
        cells = slice(j * dw, j * dw + (dy.shape[3] - 1) * sw + 1, sw)
        y[:, o] += np.einsum("nchw,oc->nohw", padded[:, c, rows, cells], weights[o, :, i, j])
        if forward_only:
            continue
        dx[:, c, rows, cells] += np.einsum("nohw,oc->nchw", dy[:, o], weights[o, :, i, j])
        dweights[o, :, i, j] = np.einsum("nchw,nohw->oc", padded[:, c, rows, cells], dy[:, o])
    if forward_only:
        return y
    return y, dx[:, :, ph : ph + x.shape[2], pw : pw + x.shape[3]], dweights


def check(implementation, batch, groups, channels, outputs, size, window):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((batch, groups * channels, *size), np.float32)
    weights = rng.standard_normal((groups * outputs, channels, *window.kernel), np.float32)
    bias = rng.standard_normal(groups * outputs, np.float32)
    dy = rng.standard_normal((batch, groups * outputs, *window.output_size(size)), np.float32)
    y, dx, dweights = np.full_like(dy, np.nan), np.full_like(x, np.nan), np.ones_like(weights)
    convolve, convolve_transposed, add_weight_gradient = implementation
    convolve(x, weights, bias, window, groups, y)
    convolve_transposed(dy, weights, window, groups, dx)
    add_weight_gradient(x, dy, window, groups, dweights)
    found = y - bias[:, None, None], dx, dweights - 1
    for ours, expected in zip(found, naive(x, weights, dy, window, groups), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=0, atol=2e-5 * abs(expected).max() + 1e-6)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@pytest.mark.parametrize("implementation", [TUNED, BODIES])
@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    batch=st.integers(1, 3),
    groups=st.sampled_from([1, 1, 2, 3, 11]),
    channels=st.sampled_from([1, 3, 8, 19]),
    outputs=st.sampled_from([1, 2, 8, 16, 21]),
    spare=pairs(0, 12),
    window=st.builds(Window, pairs(1, 5), pairs(1, 3), pairs(0, 3), pairs(1, 2)),
)
def test_any_geometry(implementation, batch, groups, channels, outputs, spare, window):
    size = tuple(
        max(e - 2 * p, 1) + s for e, p, s in zip(window.extent, window.pad, spare, strict=True)
    )
    check(implementation, batch, groups, channels, outputs, size, window)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("groups", "channels", "outputs", "size", "kernel", "pad", "dilation"),
    [
        (1, 32, 32, (37, 30), (3, 3), 1, 1),
        (1, 27, 45, (21, 34), (3, 3), 0, 1),
        (1, 24, 32, (33, 29), (3, 3), 3, 3),
        (2, 32, 64, (18, 23), (5, 5), 2, 1),
        (1, 20, 32, (25, 26), (7, 7), 3, 1),
        (1, 32, 32, (28, 27), (4, 3), 4, 1),
        (1, 220, 230, (17, 18), (3, 3), 1, 1),
    ],
)
def test_shapes_that_take_winograd(
    count, groups, channels, outputs, size, kernel, pad, dilation, uses
):
    window = Window(kernel, (1, 1), (pad, pad), (dilation, dilation))
    threads.set_num_threads(count)
    try:
        with Workspace():
            check(TUNED, 2, groups, channels, outputs, size, window)
        assert len(uses) == 2 * groups  # forward, and backward to the input
    finally:
        threads.set_num_threads(None)


@pytest.mark.parametrize(
    ("shape", "outputs", "is_banded"),
    [((1, 3, 201, 175), 10, True), ((2, 3, 122, 130), 40, True), ((2, 3, 121, 130), 40, False)],
)
def test_a_direct_convolution_pools_its_lines_as_it_goes(
    make_net, rng, monkeypatch, shape, outputs, is_banded
):
    calls, halved = [], convolution._halved
    monkeypatch.setattr(convolution, "_halved", lambda *a: calls.append(a) or halved(*a))
    monkeypatch.setattr(threads, "_chosen", 2)
    text = f"""input: "x" input_shape {{ dim: {list(shape)} }}
        layer {{ name: "c" type: "Convolution" bottom: "x" top: "c" convolution_param {{
            num_output: {outputs} kernel_size: 3 weight_filler {{ type: "gaussian" }} }} }}
        layer {{ name: "r" type: "PReLU" bottom: "c" top: "c" }}
        layer {{ name: "p" type: "Pooling" bottom: "c" top: "p"
                 pooling_param {{ kernel_size: 2 stride: 2 }} }}"""
    net, exact = make_net(text), make_net(text, dtype=np.float64)
    exact.params["c"][0].data[...] = net.params["c"][0].data
    x = rng.standard_normal(shape, np.float32)
    np.testing.assert_allclose(net.forward(x=x)["p"], exact.forward(x=x)["p"], rtol=0, atol=2e-5)
    assert bool(calls) == is_banded


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("size", [(8, 10), (9, 7), (1, 2)])
def test_pixels_that_a_stride_skips_are_not_computed(make_net, rng, monkeypatch, size, precision):
    def pointwise(name, bottom, stride):
        settings = (
            f'num_output: 40 kernel_size: 1 stride: {stride} weight_filler {{ type: "msra" }}'
        )
        return f"""layer {{ name: "{name}" type: "Convolution" bottom: "{bottom}" top: "{name}"
            convolution_param {{ {settings} }} }}"""

    text = f'input: "x" input_shape {{ dim: {[2, 40, *size]} }}' + pointwise("a", "x", 1)
    text += 'layer { name: "sum" type: "Eltwise" bottom: "x" bottom: "a" top: "sum" }'
    text += pointwise("b", "sum", 2) + pointwise("c", "sum", 2)
    net, exact = make_net(text), make_net(text, dtype=np.float64)
    for name, blobs in net.params.items():
        exact.params[name][0].data[...] = blobs[0].data
    allowed = 1e-5 if net.set_precision(precision) == "float32" else 2e-2
    rows, contract = [], contraction.contract
    monkeypatch.setattr(
        contraction, "contract", lambda b, c: rows.append(c.row_count) or contract(b, c)
    )
    x = rng.standard_normal((2, 40, *size), np.float32)
    net.forward(x=x), exact.forward(x=x)
    assert set(rows) == {net.blobs["b"].count // 40}
    for name in ("b", "c", "sum"):
        expected = exact.blobs[name].data
        assert abs(net.blobs[name].data - expected).max() < allowed * abs(expected).max()

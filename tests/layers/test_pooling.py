import math

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import caffe_py

LOWEST = np.finfo(np.float32).min


@st.composite
def axes(draw):
    """Size, kernel, stride and pad."""
    kernel = draw(st.sampled_from([2, 3, 3, 1, 4, 5]))
    pad = draw(st.integers(0, kernel - 1))
    size = draw(st.integers(max(kernel - 2 * pad, 1), 40))
    return size, kernel, draw(st.sampled_from([2, 1, 2, 3, 6])), pad


def windows(size, kernel, stride, pad, rounding, any_padding):
    count = rounding((size + 2 * pad - kernel) / stride) + 1
    count -= any_padding and (count - 1) * stride >= size + pad
    return [
        range(i * stride - pad, min(i * stride - pad + kernel, size + pad)) for i in range(count)
    ]


def naive_pool(x, method, rows, columns):
    """The output of one plane, and its derivative by the input."""
    y = np.zeros((len(rows), len(columns)))
    jacobian = np.zeros(y.shape + x.shape)
    for i, j in np.ndindex(y.shape):
        window = [(h, w) for h in rows[i] for w in columns[j]]
        inside = [(h, w) for h, w in window if 0 <= h < x.shape[0] and 0 <= w < x.shape[1]]
        chosen = [max(inside, key=lambda cell: x[cell])] if method == "MAX" else inside
        for cell in chosen:
            jacobian[i, j][cell] = 1 / len(window if method == "AVE" else chosen)
        y[i, j] = (jacobian[i, j] * x).sum()
    return y, jacobian


@settings(
    max_examples=120,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(
    vertical=axes(),
    horizontal=axes(),
    method=st.sampled_from(["MAX", "MAX", "AVE", "AVE_EXC_PAD"]),
    mode=st.sampled_from(["round_mode: CEIL", "round_mode: FLOOR", "ceil_mode: false"]),
)
def test_any_geometry_agrees_with_the_naive_formula(run_layer, vertical, horizontal, method, mode):
    vertical = (min(vertical[0], 7), *vertical[1:])
    rounding, padded = math.ceil if "CEIL" in mode else math.floor, vertical[3] + horizontal[3] > 0
    rows, columns = (windows(*axis, rounding, padded) for axis in (vertical, horizontal))
    assume(rows[-1].start < vertical[0] and columns[-1].start < horizontal[0])
    rng = np.random.default_rng(0)
    x = rng.integers(-4, 4, (1, 2, vertical[0], horizontal[0]))  # with many ties
    geometry = " ".join(
        f"{field}_h: {h} {field}_w: {w}"
        for field, h, w in zip(
            ("kernel", "stride", "pad"), vertical[1:], horizontal[1:], strict=True
        )
    )
    net = run_layer(f'type: "Pooling" pooling_param {{ pool: {method} {mode} {geometry} }}', x)
    y, jacobian = naive_pool(x[0, 1], method, rows, columns)
    np.testing.assert_allclose(net.blobs["y0"].data[0, 1], y, atol=1e-5)
    dy = rng.standard_normal((1, 2, *y.shape))
    dx = net.backward(y0=dy)["x0"]
    np.testing.assert_allclose(dx[0, 1], np.tensordot(dy[0, 1], jacobian), atol=1e-5)


@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (3, 2), (3, 1)])
def test_wide_rows_over_many_planes(run_layer, rng, kernel, stride):
    x = rng.integers(9, size=(4, 16, kernel + 30 * stride, kernel + 70 * stride))
    layer = f'type: "Pooling" pooling_param {{ kernel_size: {kernel} stride: {stride} }}'
    net = run_layer(layer, x, tops=2)
    views = np.lib.stride_tricks.sliding_window_view(x, (kernel, kernel), (2, 3))
    taps = views[:, :, ::stride, ::stride].reshape(4, 16, 31, 71, -1)
    down, across = divmod(taps.argmax(-1), kernel)
    cells = (np.arange(31)[:, None] * stride + down) * x.shape[3] + np.arange(71) * stride + across
    np.testing.assert_array_equal(net.blobs["y0"].data, taps.max(-1))
    np.testing.assert_array_equal(net.blobs["y1"].data, cells)


def test_nan_never_wins(run_layer):
    x = np.full((1, 1, 2, 4), np.nan)
    x[0, 0, 1, 0] = -3
    net = run_layer('type: "Pooling" pooling_param { kernel_size: 2 stride: 2 }', x)
    assert net.blobs["y0"].data.ravel().tolist() == [-3, LOWEST]
    np.testing.assert_array_equal(net.backward(y0=np.ones((1, 1, 1, 2)))["x0"], x == -3)


@pytest.mark.parametrize(("method", "value"), [("MAX", LOWEST), ("AVE", 0)])
def test_a_window_past_the_input_has_no_gradient(run_layer, method, value):
    layer = f'type: "Pooling" pooling_param {{ pool: {method} kernel_size: 1 stride: 2 }}'
    net = run_layer(layer, [[[[5, 6]]]], phase=caffe_py.TRAIN)
    assert net.blobs["y0"].data.ravel().tolist() == [5, value]
    assert net.backward(y0=np.ones((1, 1, 1, 2)))["x0"].ravel().tolist() == [1, 0]


def test_stochastic_pooling_draws_in_proportion_and_tests_with_the_mean(run_layer):
    caffe_py.set_random_seed(0)
    x = np.tile([[1, 2, 9], [3, 4, 0]], (50, 100, 1, 1))
    layer = 'type: "Pooling" pooling_param { pool: STOCHASTIC kernel_size: 2 stride: 2 }'
    drawn = run_layer(layer, x, phase=caffe_py.TRAIN).blobs["y0"].data
    shares = [(drawn[..., 0] == value).mean() for value in (1, 2, 3, 4)]
    np.testing.assert_allclose(shares, [0.1, 0.2, 0.3, 0.4], atol=0.03)
    assert (drawn[..., 1] == 9).all()
    np.testing.assert_allclose(run_layer(layer, x).blobs["y0"].data[0, 0, 0], [3, 9], rtol=1e-6)

"""Arrays that are large enough to be cut into chunks, and shared among threads."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from caffe_py.maths.softmax import softplus
from caffe_py.runtime import chunks

SHAPE = (5, 8, 90, 91)
LAYERS = [
    *((f'type: "{kind}"', 1) for kind in ("ELU", "Softmax", "Normalize", "Bias")),
    *((f'type: "{kind}"', 2) for kind in ("Eltwise", "Concat")),
    ('type: "Tile" tile_param { tiles: 2 }', 1),
    ('type: "Im2col" convolution_param { kernel_size: 3 pad: 1 }', 1),
    ('type: "Interp" interp_param { height: 70 width: 100 }', 1),
    ('type: "Upsample" upsample_param { scale: 2 }', 1),
    ('type: "Reorg" reorg_param { stride: 2 reverse: true }', 1),
]


@pytest.mark.parametrize(("layer", "bottoms"), LAYERS)
def test_a_sample_gets_the_same_in_a_batch_as_alone(run_layer, rng, layer, bottoms):
    def both_passes(inputs):
        net = run_layer(layer, *inputs)
        net.backward(y0=np.sin(net.blobs["y0"].data))
        return net.blobs["y0"].data[-1], net.blobs["x0"].diff[-1]

    inputs = rng.normal(size=(bottoms, *SHAPE))
    for in_batch, alone in zip(both_passes(inputs), both_passes(inputs[:, -1:]), strict=True):
        assert alone.any()
        assert_allclose(in_batch, alone, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "term"),
    [
        ("EuclideanLoss", lambda x, t: (x - t) ** 2 / 2),
        ("SmoothL1Loss", lambda x, t: np.where(abs(x - t) < 1, (x - t) ** 2 / 2, abs(x - t) - 0.5)),
        ("SigmoidCrossEntropyLoss", lambda x, t: np.logaddexp(0, x) - x * t),
    ],
)
def test_losses_add_up_every_chunk(run_layer, rng, kind, term):
    x, targets = rng.normal(size=SHAPE), rng.random(SHAPE)
    loss = run_layer(f'type: "{kind}"', x, targets).blobs["y0"].data
    assert_allclose(loss, term(x, targets).sum() / len(x), rtol=1e-6)


@pytest.mark.parametrize("width", [3, 30_000])
def test_rows_may_repeat(rng, width):
    rows, values = np.array([2, 0, 2, 2]), rng.normal(size=(4, width))
    taken, totals = np.empty_like(values), np.zeros((3, width))
    chunks.take_rows(taken, values, rows)
    chunks.add_to_rows(totals, rows, values)
    assert_array_equal(taken, values[rows])
    assert_allclose(totals, np.eye(3)[rows].T @ values, atol=1e-12)


def test_no_thread_warns(recwarn):
    logs = np.empty(10 * chunks.CHUNK)
    chunks.assign(logs, np.log, np.zeros_like(logs))
    assert np.isneginf(logs).all() and not recwarn


def test_tiny_results_keep_their_digits(run_layer):
    x = np.float32([-np.inf, *-np.geomspace(80, 1e-20, 200)])
    exact = np.float64(x)
    assert_allclose(softplus(x), np.logaddexp(0, exact), rtol=1e-6)
    assert_allclose(run_layer('type: "ELU"', x).blobs["y0"].data, np.expm1(exact), rtol=1e-6)

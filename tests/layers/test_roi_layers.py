"""The RoI layers against formulas written one bin at a time."""

import math

import numpy as np
import pytest

from caffe_py import TRAIN
from caffe_py.errors import DataError, ShapeError, UnsupportedError
from caffe_py.runtime import threads
from caffe_py.testing import check_gradient

BINS, SCALE = 3, 0.5
POOLED = f"pooled_h: {BINS} pooled_w: {BINS} spatial_scale: {SCALE}"


def bilinear(planes, y, x):
    height, width = planes.shape[1:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return np.zeros(len(planes))
    down, across = (
        np.maximum(1 - abs(np.arange(n) - np.clip(at, 0, n - 1)), 0)
        for at, n in ((y, height), (x, width))
    )
    return planes @ across @ down


def align(ratio, aligned):
    def positions(low, high, index):
        size = (high - low) * SCALE / BINS
        size = size if aligned else max(size, 1 / BINS)
        count = ratio or math.ceil(size)
        return [
            low * SCALE - aligned / 2 + size * (index + (k + 0.5) / count) for k in range(count)
        ]

    def formula(planes, box, i, j):
        ys, xs = positions(*box[1::2], i), positions(*box[::2], j)
        return sum(bilinear(planes, y, x) for y in ys for x in xs) / max(len(ys) * len(xs), 1)

    return formula


def alignment(planes, box, i, j):
    def centre(low, high, index, extent):
        size = max((high - low) * SCALE + 1, 1) / BINS
        return np.clip(low * SCALE + size * np.array([index, index + 1]), 0, extent - 1).mean()

    height, width = planes.shape[1:]
    return bilinear(planes, centre(*box[1::2], i, height), centre(*box[::2], j, width))


def cells(start, size, index):
    first, stop = start + index * (size / BINS), start + (index + 1) * (size / BINS)
    return slice(max(math.floor(first), 0), max(math.ceil(stop), 0))


def max_pooling(planes, box, i, j):
    x1, y1, x2, y2 = np.round(box * SCALE)
    part = planes[:, cells(y1, max(y2 - y1 + 1, 1), i), cells(x1, max(x2 - x1 + 1, 1), j)]
    return part.max(axis=(1, 2)) if part.size else 0


def position_sensitive(planes, box, i, j):
    x1, y1, x2, y2 = (np.round(box) + np.array([0, 0, 1, 1])) * SCALE
    own = planes.reshape(-1, BINS, BINS, *planes.shape[1:])[:, i, j]
    part = own[:, cells(y1, max(y2 - y1, 0.1), i), cells(x1, max(x2 - x1, 0.1), j)]
    return part.mean(axis=(1, 2)) if part.size else 0


LAYERS = {
    f'type: "ROIAlign" roi_align_param {{ {POOLED} }}': align(0, False),
    f'type: "RoIAlign" roi_align_param {{ {POOLED} aligned: true }}': align(0, True),
    f'type: "ROIAlign" roi_align_param {{ {POOLED} sampling_ratio: 3 aligned: true }}': align(
        3, True
    ),
    f'type: "ROIAlignment" roi_alignment_param {{ {POOLED} }}': alignment,
    f'type: "ROIPooling" roi_pooling_param {{ {POOLED} }}': max_pooling,
    f'type: "PSROIPooling" psroi_pooling_param {{ spatial_scale: {SCALE} output_dim: 8 '
    f"group_size: {BINS} }}": position_sensitive,
}
each_layer = pytest.mark.parametrize("layer", LAYERS)


@pytest.fixture
def features(rng):
    return rng.normal(size=(2, 72, 7, 11))  # more channels than one tile has lanes


@pytest.fixture
def rois(rng):
    """Among them are some that are inverted, tiny, or off the map."""
    low = rng.uniform(-8, 20, (16, 2))
    return np.column_stack([rng.integers(0, 2, 16), low, low + rng.uniform(-4, 22, (16, 2))])


@pytest.fixture
def run(make_net):
    def run(layer, features, rois):
        net = make_net(
            f"""force_backward: true
            input: "x" input_shape {{ dim: {list(features.shape)} }}
            input: "rois" input_shape {{ dim: {list(rois.shape)} }}
            layer {{ name: "pool" bottom: "x" bottom: "rois" top: "y" {layer} }}""",
            TRAIN,
            dtype=np.float64,
        )
        return net, net.forward(x=features, rois=rois)["y"].copy()

    return run


@each_layer
def test_forward_follows_the_formula(run, layer, features, rois):
    _, pooled = run(layer, features, rois)
    expected = np.empty_like(pooled)
    for r, i, j in np.ndindex(len(rois), BINS, BINS):
        expected[r, :, i, j] = LAYERS[layer](features[int(rois[r, 0])], rois[r, 1:], i, j)
    np.testing.assert_allclose(pooled, expected, atol=1e-12)


@each_layer
def test_gradient(layer, features, rois):
    check_gradient(layer, features, rois)


@each_layer
def test_threads_change_nothing(run, layer, features, rois, monkeypatch):
    net, pooled = run(layer, features, rois)
    gradient = net.backward(y=pooled)["x"].copy()
    monkeypatch.setattr(threads, "_WORTH_A_HAND_OFF", 1)
    monkeypatch.setattr(threads, "_chosen", 3)
    np.testing.assert_allclose(net.forward()["y"], pooled, atol=1e-12)
    np.testing.assert_allclose(net.backward()["x"], gradient, atol=1e-12)


@each_layer
def test_wild_rois_spoil_no_other(run, layer, features, rois):
    _, before = run(layer, features, rois)
    rois[0, 1], rois[1, 4] = np.nan, np.inf
    rois[2:5, 1:] = [-3e38, -3e38, 3e38, 3e38], [3e38, 1e9, -3e38, 0], [0, 0, 1e12, 5]
    net, pooled = run(layer, features, rois)
    assert np.isnan(pooled[:2]).all() and np.isfinite(pooled[2:]).all()
    np.testing.assert_array_equal(pooled[5:], before[5:])
    assert np.isfinite(net.backward(y=pooled)["x"]).all()


@each_layer
def test_no_rois(run, layer, features):
    net, pooled = run(layer, features, np.empty((0, 5)))
    net.blobs["x"].diff[...] = 1
    assert len(pooled) == 0 and not net.backward()["x"].any()


@pytest.mark.parametrize("image", [-1, 2, np.nan, 1e30])
def test_an_image_outside_the_batch_is_refused(run, image, features, rois):
    rois[3, 0] = image
    with pytest.raises(DataError, match=r'"pool".*RoI 3 .* 2 image'):
        run(next(iter(LAYERS)), features, rois)


def test_four_columns_are_for_roi_align_alone(run, features, rois):
    rois[:, 0], layer = 0, next(iter(LAYERS))
    assert np.array_equal(run(layer, features, rois[:, 1:])[1], run(layer, features, rois)[1])
    with pytest.raises(ShapeError, match="5 columns"):
        run(f'type: "ROIPooling" roi_pooling_param {{ {POOLED} }}', features, rois[:, 1:])


def test_another_forks_roi_align_is_refused(run, features, rois):
    with pytest.raises(UnsupportedError, match="makefile/frcnn"):
        run(f'type: "ROIAlign" roi_pooling_param {{ {POOLED} }}', features, rois)

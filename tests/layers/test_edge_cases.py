"""What the recordings leave out: bad input, empty blobs, and state between passes."""

import numpy as np
import pytest
from numpy import ones, zeros

import caffe_py
from caffe_py.errors import DataError, LimitError, ModelError, ShapeError, UnsupportedError
from caffe_py.formats.caffemodel import array_to_blob

IMAGE, SCORES = ones((1, 2, 4, 4)), ones((2, 3))


@pytest.mark.parametrize(
    ("kind", "settings", "bottoms", "error", "message"),
    [
        ("Pooling", "", [IMAGE], ModelError, "kernel_size"),
        ("Pooling", "pooling_param { kernel_h: 2 }", [IMAGE], ModelError, "both kernel_h"),
        ("Pooling", "pooling_param { kernel_size: 2 pad: 2 }", [IMAGE], ShapeError, "less than"),
        ("Pooling", "pooling_param { kernel_size: 9 }", [IMAGE], ShapeError, "too small"),
        ("Pooling", "pooling_param { kernel_size: 2 }", [SCORES], ShapeError, r"\(2, 3\)"),
        ("Eltwise", "", [IMAGE, SCORES], ShapeError, r"\(1, 2, 4, 4\), \(2, 3\)"),
        ("Concat", "", [SCORES, ones((3, 3))], ShapeError, r"\(2, 3\) and \(3, 3\)"),
        ("Scale", "", [IMAGE, ones(4)], ShapeError, r"\(4,\) does not fit"),
        ("Reshape", "reshape_param { shape { dim: [4, -1] } }", [SCORES], ShapeError, "6 values"),
        ("Reshape", "reshape_param { shape { dim: [0, 0, 0] } }", [SCORES], ShapeError, "lacks"),
        ("Crop", "crop_param { offset: 1 }", [IMAGE, IMAGE], ShapeError, "outside"),
        ("Crop", "", [ones((1, 1, 72, 72)), ones((1, 3, 4, 4))], UnsupportedError, "HED"),
        ("BN", "", [IMAGE], ModelError, "which fork"),
        ("Upsample", "", [IMAGE], ModelError, "scale"),
        ("Upsample", "", [IMAGE, 64 * IMAGE], DataError, "0 to 63, but found 64"),
        ("LRN", "lrn_param { local_size: 4 }", [IMAGE], ModelError, "odd"),
        ("SoftmaxWithLoss", "", [SCORES, [0, 3]], DataError, "0 to 2, but found 3"),
        ("SoftmaxWithLoss", "", [SCORES, [0, 1, 2]], ShapeError, "need 2 labels"),
        ("ReLU", "relu_param { negative_slope: nan }", [SCORES], ModelError, "finite"),
        ("LRN", "lrn_param { local_size: 4294967295 }", [IMAGE], LimitError, "window"),
        ("HingeLoss", "", [SCORES, [0, -1]], DataError, "found -1"),
        ("Accuracy", "", [SCORES, [0, np.nan]], DataError, "found nan"),
        ("EuclideanLoss", "", [SCORES, SCORES.T], ShapeError, "a target for each"),
        ("BatchReindex", "", [SCORES, [np.inf]], DataError, "found inf"),
        ("Embed", "embed_param { num_output: 2 input_dim: 3 }", [[3]], DataError, "found 3"),
        ("LSTM", "recurrent_param { num_output: 2 }", [IMAGE, SCORES], ShapeError, "indicators"),
    ],
)
def test_refusal_names_the_layer_and_the_cause(run_layer, kind, settings, bottoms, error, message):
    with pytest.raises(error, match=rf'layer "it" \({kind}\).*{message}'):
        run_layer(f'type: "{kind}" {settings}', *bottoms)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        *(
            (f'type: "{kind}"', (0, 2, 4, 4))
            for kind in ("ReLU", "PReLU", "BatchNorm", "Scale", "LRN", "MVN", "Softmax", "Dropout")
        ),
        ('type: "Pooling" pooling_param { global_pooling: true }', (0, 2, 1, 1)),
        ('type: "InnerProduct" inner_product_param { num_output: 3 }', (0, 3)),
        ('type: "Reshape" reshape_param { shape { dim: [0, -1] } }', (0, 32)),
        ('type: "Reshape" reshape_param { shape { dim: [-1, 8] } }', (0, 8)),
    ],
)
def test_an_empty_batch(run_layer, layer, shape):
    net = run_layer(layer, zeros((0, 2, 4, 4)), phase=caffe_py.TRAIN)
    assert net.blobs["y0"].shape == shape
    assert net.backward()["x0"].size == 0


def test_relu_passes_nan_on(run_layer):
    y = run_layer('type: "ReLU"', [np.nan, -1, 2] * 20).blobs["y0"].data
    np.testing.assert_array_equal(y, [np.nan, 0, 2] * 20)


def test_crop_without_offsets_starts_at_the_corner(run_layer, rng):
    x = rng.integers(9, size=(1, 2, 6, 6))
    y = run_layer('type: "Crop"', x, IMAGE).blobs["y0"].data
    np.testing.assert_array_equal(y, x[..., :4, :4])


def test_batch_norm_keeps_a_small_spread_around_a_large_mean(run_layer, rng):
    x = (1000 + rng.standard_normal((8, 4, 128, 128))).astype(np.float32).astype(float)
    y = run_layer('type: "BatchNorm"', x, phase=caffe_py.TRAIN).blobs["y0"].data
    axes = {"axis": (0, 2, 3), "keepdims": True}
    np.testing.assert_allclose(y, (x - x.mean(**axes)) / x.std(**axes), atol=1e-4)


@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
def test_the_state_carries_over_between_passes(run_layer, rng, kind):
    layer = f'type: "{kind}" recurrent_param {{ num_output: 3 weight_filler {{ type: "msra" }} }}'
    x, cont = rng.standard_normal((4, 2, 5)), np.array([[0, 0], [1, 1], [1, 1], [1, 0]])
    whole = run_layer(layer, x, cont)
    halves = run_layer(layer, x[:2], cont[:2], params=[blob.data for blob in whole.params["it"]])
    second_half = halves.forward(x0=x[2:], x1=cont[2:])["y0"]
    np.testing.assert_allclose(second_half, whole.blobs["y0"].data[2:], atol=1e-6)


def test_infogain_reads_its_matrix_from_a_file(run_layer, tmp_path):
    path = tmp_path / "gains.binaryproto"
    path.write_bytes(array_to_blob(2 * np.eye(3, dtype=np.float32)).SerializeToString())
    layer = f'type: "InfogainLoss" infogain_loss_param {{ source: "{path.as_posix()}" }}'
    assert run_layer(layer, SCORES, [0, 2]).blobs["y0"].data == pytest.approx(2 * np.log(3))


def test_dummy_data_redraws_only_its_random_tops(run_layer):
    fillers = 'data_filler { value: 7 } data_filler { type: "gaussian" }'
    sizes = "num: 2 channels: [1, 3] height: 1 width: 1"
    layer = f'type: "DummyData" dummy_data_param {{ {sizes} {fillers} }}'
    net = run_layer(layer, tops=2)
    constant, drawn = net.blobs["y0"].data, net.blobs["y1"].data.copy()
    assert (constant.shape, drawn.shape) == ((2, 1, 1, 1), (2, 3, 1, 1))
    assert (constant == 7).all()
    constant[...] = 1
    outputs = net.forward()
    assert (outputs["y0"] == 1).all()
    assert (outputs["y1"] != drawn).all()


@pytest.mark.parametrize("other_reader", ["", 'layer { type: "Silence" bottom: "p" }'])
def test_infogain_refuses_the_ssd_forks_probabilities(make_net, other_reader):
    text = f"""input: ["x", "label", "H"]
        input_shape: [{{ dim: [2, 3] }}, {{ dim: 2 }}, {{ dim: [3, 3] }}]
        layer {{ name: "p" type: "Softmax" bottom: "x" top: "p" }} {other_reader}
        layer {{ name: "loss" type: "InfogainLoss" bottom: ["p", "label", "H"] top: "loss" }}"""
    with pytest.raises(UnsupportedError, match=r'"loss".*SSD fork.*Softmax\'s bottom instead'):
        make_net(text)

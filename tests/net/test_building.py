"""How a definition becomes a net: filtering, Splits, sharing, fillers and weights."""

import numpy as np
import pytest

import caffe_py
from caffe_py.errors import LimitError, ModelError, ShapeError, UnsupportedError, WeightsError

INPUT = 'layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 2 dim: 300 } } }\n'


def dense(name, bottom="x", options="", filler="", outputs=200):
    return f"""layer {{ name: "{name}" type: "InnerProduct" bottom: "{bottom}" top: "{name}"
        {options}
        inner_product_param {{ num_output: {outputs} weight_filler {{ {filler} }} }} }}\n"""


@pytest.mark.parametrize(
    ("rule", "options", "present"),
    [
        ("include { phase: TRAIN }", {}, False),
        ("exclude { phase: TRAIN }", {}, True),
        ("include { min_level: 2 max_level: 3 }", {"level": 3}, True),
        ("include { min_level: 2 max_level: 3 }", {"level": 4}, False),
        ('include { stage: "a" stage: "b" }', {"stages": ["a"]}, False),
        ('include { stage: "a" } include { stage: "b" }', {"stages": ["b"]}, True),
        ('include { not_stage: "a" }', {"stages": ["a"]}, False),
    ],
)
def test_rules_select_layers(make_net, rule, options, present):
    assert ("y" in make_net(INPUT + dense("y", options=rule), **options).blobs) == present


def test_splits_are_named_after_the_last_writer(make_net):
    relu = 'layer { name: "relu" type: "ReLU" bottom: "a" top: "a" }\n'
    net = make_net(INPUT + dense("a") + relu + dense("c", "a") + dense("b", "a"))
    assert net._layer_names == ["x", "a", "relu", "a_relu_0_split", "c", "b"]
    assert net.bottom_names["b"] == ["a_relu_0_split_1"]
    assert (net.inputs, net.outputs) == (["x"], ["b", "c"])


def test_named_parameters_are_one(make_net):
    net = make_net(
        INPUT
        + dense("a", options='param { name: "w" }')
        + dense("b", options='param { name: "w" lr_mult: 3 }')
    )
    net.params["a"][0].data[0, 0] = 5
    assert net.params["b"][0].data[0, 0] == 5
    assert [parameter.lr_mult for parameter in net.learnable] == [3, 1, 1]


@pytest.mark.parametrize(
    ("layers", "error", "message"),
    [
        (dense("y", "xx"), ModelError, r':2: layer "y" \(InnerProduct\).*Did you mean "x"'),
        (dense("y") + dense("y"), ModelError, "already a top"),
        ('layer { name: "y" type: "Relu" bottom: "x" top: "y" }', UnsupportedError, '"ReLU"'),
        ('layer { name: "y" type: "ReLU" top: "y" }', ModelError, "Expected 1 bottom"),
        (dense("y", filler='type: "xaver"'), ModelError, '"xavier"'),
        (dense("y", outputs=2_000_000_000), LimitError, "past the limit"),
        (
            dense("a", options='param { name: "w" }') + dense("b", "a", 'param { name: "w" }'),
            ShapeError,
            r"\(200, 200\).*\(200, 300\)",
        ),
    ],
)
def test_faults_are_named(make_net, layers, error, message):
    with pytest.raises(error, match=message):
        make_net(INPUT + layers)


@pytest.mark.parametrize(
    ("filler", "mean", "deviation"),
    [
        ("value: 3", 3, 0),
        ('type: "uniform" min: 1 max: 3', 2, 2 / 12**0.5),
        ('type: "gaussian" mean: 1 std: 2', 1, 2),
        ('type: "gaussian" sparse: 50', 0, (50 / 200) ** 0.5),
        ('type: "xavier"', 0, (1 / 300) ** 0.5),
        ('type: "xavier" variance_norm: FAN_OUT', 0, (1 / 200) ** 0.5),
        ('type: "msra" variance_norm: AVERAGE', 0, (2 / 250) ** 0.5),
        ('type: "positive_unitball"', 1 / 300, 2 / 300 / 12**0.5),
    ],
)
def test_fillers(make_net, filler, mean, deviation):
    caffe_py.set_random_seed(0)
    weights = make_net(INPUT + dense("y", filler=filler)).params["y"][0].data
    assert weights.mean() == pytest.approx(mean, abs=0.02 * deviation)
    assert weights.std() == pytest.approx(deviation, rel=0.02)


def test_bilinear_filler(make_net):
    net = make_net("""input: "x" input_shape { dim: 1 dim: 1 dim: 3 dim: 3 }
        layer { name: "up" type: "Deconvolution" bottom: "x" top: "up" convolution_param {
                num_output: 1 kernel_size: 4 stride: 2 weight_filler { type: "bilinear" } } }""")
    tent = [0.25, 0.75, 0.75, 0.25]
    np.testing.assert_array_equal(net.params["up"][0].data[0, 0], np.outer(tent, tent))


@pytest.fixture
def weights(make_net, tmp_path):
    path = tmp_path / "weights.caffemodel"
    make_net(INPUT + dense("first", filler="value: 1") + dense("second_old", "first")).save(path)
    return path


@pytest.mark.parametrize("filler", ["", 'type: "gaussian"'])
def test_a_layer_without_weights_stops_inference_until_it_is_set(make_net, weights, filler):
    net = make_net(
        INPUT + dense("first") + dense("second", "first", filler=filler), weights=weights
    )
    assert net.params["second"][0].data.shape == (200, 200)
    with pytest.raises(WeightsError, match=r'"second" \(the file has "second_old"\)'):
        net.forward()
    net.params["second"][0].data[...] = 2
    assert (net.forward(x=np.ones((2, 300)))["second"] == 300 * 200 * 2).all()


def test_spelled_out_values_stand_in_for_weights(make_net, weights):
    net = make_net(INPUT + dense("first") + dense("fixed", filler="value: 2"), weights=weights)
    assert (net.forward(x=np.ones((2, 300)))["fixed"] == 300 * 2).all()


def test_fine_tuning_lists_new_layers_and_goes_on(make_net, weights, caplog):
    make_net(
        INPUT + dense("first") + dense("new", "first"), caffe_py.TRAIN, weights=weights
    ).forward()
    assert '"new"' in caplog.text


def test_weights_that_do_not_fit_change_nothing(make_net, weights):
    net = make_net(INPUT + dense("first") + dense("second_old", "first", outputs=7))
    with pytest.raises(WeightsError, match=r"second_old.*\(7, 200\).*\(200, 200\)"):
        net.copy_from(weights)
    assert not net.params["first"][0].data.any()


def test_shared_weights_go_through_hdf5_once(make_net, tmp_path):
    text = INPUT + "".join(dense(name, options='param { name: "w" }') for name in "ab")
    source = make_net(text)
    source.params["b"][0].data[...], source.params["b"][1].data[...] = 2, 3
    source.save_hdf5(tmp_path / "w.h5", with_diffs=True)
    net = make_net(text, weights=tmp_path / "w.h5")
    assert [blob.data.max() for name in "ab" for blob in net.params[name]] == [2, 0, 2, 3]


def test_backward_needs_a_forward_only_after_a_resize(make_net):
    net = make_net("force_backward: true\n" + INPUT + dense("y", filler="value: 1"))
    assert (net.backward(y=np.ones((2, 200)))["x"] == 200).all()
    net.forward()
    net.blobs["x"].reshape(3, 300)
    net.reshape()
    with pytest.raises(ModelError, match="Run forward first"):
        net.backward()

"""Sound ports pass, faults are found, and no sound layer is blamed."""

import numpy as np
import pytest

import caffe_py
from caffe_py import demo
from caffe_py.errors import DataError, FormatError, ShapeError, WeightsError
from caffe_py.parity import assert_parity, check_parity

CONV2 = ["conv2", "conv2/bn", "conv2/scale", "conv2/relu"]
NODES = [n for n in caffe_py.Net(demo.DEPLOY).nodes if n.type not in ("Input", "Split")]


def nudge(size, seed=0):
    """Move the largest of a few values by this fraction of the peak."""

    def change(top):
        places = np.random.default_rng(seed).integers(top.size, size=20)
        top.flat[places[top.flat[places].argmax()]] += size * np.abs(top).max()
        return top

    return change


def test_caffes_blobs_pass_with_every_layer_checked(ssd):
    result = assert_parity(ssd.deploy, ssd.weights, demo.REFERENCE)
    assert result and result.diverged == [] and result.not_compared == []
    assert set(result.in_place.values()) == {"after"}
    assert 0 < result["mbox_conf"].accumulated.relative_error < 1e-5
    assert result["mbox_conf"].own.relative_error == 0


def test_caffes_own_outputs_pass_layer_by_layer(ssd, dumps):
    result = ssd.check(dumps["per_layer"])
    assert [row.status for row in result.layers[1:]] == ["ok"] * len(NODES)
    assert set(result.in_place.values()) == {"before"}
    assert result["conv2/bn"].accumulated.relative_error < 1e-5


def test_a_partial_text_dump_passes_and_lists_what_it_lacks(ssd, dumps):
    result = ssd.check(dumps["nnie"])
    assert result.passed
    assert {row.type for row in result.not_compared} == {"PriorBox", "Concat", "DetectionOutput"}


def test_two_faults_in_caffe_are_both_found_and_explained(ssd, dumps):
    result = ssd.check(dumps["two_faults.npz"])
    assert result.diverged == [["pool2"], ["conv6_mbox_priorbox"]]
    assert [row.cause.kind for row in result.failures] == ["pooling_method", "prior_box_clip"]
    assert result["conv3/relu"].accumulated.relative_error > 0.1
    with pytest.raises(AssertionError, match=r"(?s)pool2.*average pooling"):
        assert_parity(ssd.deploy, ssd.weights, dumps["two_faults.npz"])


@pytest.mark.parametrize("seed", range(12))
def test_a_random_small_fault_is_blamed_on_its_layer_alone(ssd, seed):
    rng = np.random.default_rng(seed)
    views = ("Flatten", "Reshape")  # a change to one of these is a change to its bottom
    name = rng.choice([node.name for node in NODES if node.type not in views])
    fault = nudge(5e-4, seed) if name != "detection_out" else lambda rows: rows * 1.001
    assert ssd.check(ssd.port("layers", after={name: fault})).diverged == [[name]]


@pytest.mark.parametrize("form", ["blobs", "layers"])
def test_a_value_changed_in_the_dump_alone_does_not_blame_its_readers(ssd, form):
    dump = ssd.port(form)
    for name in ("pool1", "sum4", "mbox_loc"):
        dump[name] = nudge(0.1)(dump[name])
    assert ssd.check(dump).diverged == [["pool1"], ["sum4"], ["mbox_loc"]]


def test_a_fault_in_a_chain_blames_what_the_dump_can_tell_apart(ssd):
    fault = {"conv2/bn": lambda top: top * 1.01}
    assert ssd.check(ssd.port("blobs", after=fault)).diverged == [CONV2]
    assert ssd.check(ssd.port("layers", after=fault)).diverged == [["conv2/bn"]]
    assert ssd.check(ssd.port("first", after=fault)).diverged == [[*CONV2[1:], "pool2"]]


def test_a_missing_relu_is_not_taken_for_a_value_from_before_it(small):
    model = small(
        "c0 Convolution data c0",
        "r0 ReLU c0 c0",
        *("c1 Convolution c0 c1", "r1 ReLU c1 c1", "c2 Convolution c1 c2", "r2 ReLU c2 c2"),
    )
    result = model.check(model.port(instead={"r1": lambda x: x}))
    assert result.diverged == [["c1", "r1"]]
    assert result["r1"].cause.kind == "missing_layer"


def test_each_name_may_be_from_before_between_or_after_its_in_place_layers(ssd):
    dump, own = ssd.port("blobs"), ssd.port("layers")
    dump |= {"conv1": own["conv1"], "conv2": own["conv2/scale"]}
    result = ssd.check(dump)
    assert result.passed
    assert [result.in_place[f"conv{i}"] for i in (1, 2, 3)] == ["before", "between", "after"]


def test_a_layer_keyed_loop_after_the_pass_holds_each_chains_end(ssd):
    def dump(**faults):
        blobs = ssd.port(**faults)
        return {"input": blobs["data"]} | {node.name: blobs[node.top_names[0]] for node in NODES}

    assert set(ssd.check(dump()).in_place.values()) == {"after"}
    assert ssd.check(dump(after={"conv2": lambda top: top * 1.01})).diverged == [CONV2]


def test_an_in_place_layer_reaches_back_through_a_flatten(small):
    model = small("c Convolution data c", "flat Flatten c flat", "r ReLU flat flat")
    result = model.check(model.port())
    assert result.passed and result.in_place == {"c": "after", "flat": "after"}


def test_an_input_that_was_overwritten_in_place_is_no_false_alarm(small):
    model = small("bn BatchNorm data data", "c Convolution data c", "r ReLU c c")
    result = model.check(model.port())
    assert result.passed and [row.name for row in result.not_compared] == ["bn"]
    assert model.check(model.port("layers")).not_compared == []


@pytest.mark.parametrize("kept", [None, ("data", "mbox_conf_flatten", "detection_out")])
def test_winograds_rounding_passes(ssd, rng, kept):
    def noisy(top):
        return top + 1e-5 * np.abs(top).max() * rng.normal(size=top.shape) / 4

    dump = ssd.port(after={node.name: noisy for node in NODES if node.type == "Convolution"})
    assert ssd.check({name: dump[name] for name in kept or dump}).passed


@pytest.mark.parametrize(("alive", "verdict"), [(1e-3, "PASS"), (1e-5, "INCONCLUSIVE")])
def test_rounding_under_a_dead_relu_passes_up_to_the_ceiling(small, alive, verdict):
    model = small("c Convolution data c", "s Power c c power_param { shift: -1 }", "r ReLU c c")
    peak = model.port("layers")["c"].max()
    model.deploy.write_text(model.deploy.read_text().replace("-1", f"{alive - peak:.9f}"))
    result = model.check(model.port(after={"c": lambda top: top * (1 + 3e-7)}))
    assert result.verdict == verdict and result["r"].own.relative_error > 5e-4


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("form", ["blobs", "layers"])
def test_dumps_are_judged_at_their_stored_precision(ssd, dtype, form):
    assert ssd.check({name: a.astype(dtype) for name, a in ssd.port(form).items()}).passed


def test_presets_pass_their_own_ports_only(ssd):
    def int8(top):
        step = np.abs(top).max() / 127
        return np.round(top / step) * step

    arithmetic = [n.name for n in NODES if n.type in ("Convolution", "Scale", "Eltwise")]
    half = ssd.port(after=dict.fromkeys(arithmetic, np.float16))
    assert not ssd.check(half) and ssd.check(half, preset="float16")
    quantised = ssd.port(after=dict.fromkeys(arithmetic, int8))
    assert not ssd.check(quantised, preset="float16") and ssd.check(quantised, preset="int8")


def test_the_reported_tolerance_is_the_least_that_passes(ssd):
    dump = ssd.port(after={"conv2/relu": nudge(1e-2)})
    needed = ssd.check(dump)["conv2/relu"].own.needed_tolerance
    assert ssd.check(dump, layer_tolerances={"conv2": needed * 1.01})
    assert ssd.check(dump, layer_tolerances={"conv2/*": needed, "pool?": 0})
    assert not ssd.check(dump, tolerance=needed * 0.99)
    with pytest.raises(DataError, match='Did you mean "conv2"'):
        ssd.check(dump, layer_tolerances={"convv2": 1})


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_nan_is_blamed_where_it_starts_whatever_the_tolerance(ssd, value):
    def spoil(top):
        top[0, 0, 3, 3] = value
        return top

    def clip(layer):
        layer.prior_box_param.clip = True

    dump = ssd.port("layers", after={"pool1": spoil}, edit={"conv6_mbox_priorbox": clip})
    assert ssd.check(dump).diverged == [["pool1"], ["conv6_mbox_priorbox"]]
    assert not ssd.check(dump, tolerance=1e9)


def test_a_nan_in_the_input_fails(ssd):
    data = ssd.inputs["data"].copy()
    data[0, 0, 0, 0] = np.nan
    assert ssd.check(ssd.port(inputs={"data": data})).diverged == [["input"]]


def test_the_inputs_shape_comes_from_the_reference(ssd, rng):
    dump = ssd.port(inputs={"data": rng.normal(size=(2, 3, 70, 90))})
    assert ssd.check(dump)["conv1/relu"].shape == (2, 12, 35, 45)
    flat = {name: array.ravel() for name, array in dump.items()}
    with pytest.raises(ShapeError, match="--input-shape"):
        ssd.check(flat)
    assert ssd.check(flat, input_shapes={"data": (2, 3, 70, 90)})


def test_comparing_nothing_is_refused(ssd, caffe_blobs):
    with pytest.raises(FormatError, match=r'nothing to compare.*"other"'):
        ssd.check({"data": caffe_blobs["data"], "other": np.zeros(3)})
    with pytest.raises(FormatError, match='input "data"'):
        ssd.check({"pool1": caffe_blobs["pool1"]})
    assert ssd.check({"pool1": caffe_blobs["pool1"]}, inputs=ssd.inputs)
    with pytest.raises(WeightsError, match="needs weights"):
        check_parity(ssd.deploy, None, caffe_blobs)

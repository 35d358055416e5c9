"""PASS means that the port is right, and what the evidence cannot settle is INCONCLUSIVE."""

import json
import math

import numpy as np
import pytest

from caffe_py.net.fast_path.segment import Segment
from caffe_py.parity import assert_parity, reports
from caffe_py.parity.judging.tolerances import PRESETS

HEADS = ("data", "mbox_loc", "mbox_conf")
CHAINS = [f"conv{i}" for i in range(1, 7)]
ROUNDED = [f"{chain}/relu" for chain in (*CHAINS, "conv5/dw")] + ["sum4", "sum4_norm"]
ROUNDED += [
    f"{at}_mbox_{kind}" for at in ("sum4_norm", "conv5", "conv6") for kind in ("loc", "conf")
]


def pick(dump, *names):
    return {name: dump[name] for name in names}


def bfloat16(top):
    fractions, exponents = np.frexp(top)
    return np.ldexp(np.round(fractions * 256) / 256, exponents)


def int8(top, headroom=1.0):
    step = headroom * np.abs(top).max() / 127
    return np.clip(np.round(top / step), -127, 127) * step


ROUNDINGS = {"float16": np.float16, "bfloat16": bfloat16, "int8": int8}


def rounded(ssd, preset, after=None, **options):
    return ssd.port(after=dict.fromkeys(ROUNDED, ROUNDINGS[preset]) | (after or {}), **options)


def kinds(result):
    return [finding.kind for finding in result.findings]


@pytest.mark.parametrize("kept", [None, HEADS, ("data", "detection_out")])
@pytest.mark.parametrize("preset", ROUNDINGS)
def test_a_sound_port_passes_and_one_with_a_lost_bias_does_not(ssd, preset, kept):
    def without_bias(x, scale, bias):
        return x * scale[:, None, None]

    sound = rounded(ssd, preset)
    faulty = rounded(ssd, preset, instead={"conv2/scale": without_bias})
    assert ssd.check(pick(sound, *kept or sound), preset=preset).passed
    assert ssd.check(pick(faulty, *kept or faulty), preset=preset).verdict == "FAIL"


@pytest.mark.parametrize("preset", ROUNDINGS)
def test_a_port_that_is_sound_at_a_lower_precision_is_told_so(ssd, preset):
    result = ssd.check(pick(rounded(ssd, preset), *HEADS))
    assert result.verdict == "FAIL" and f"--preset {preset}." in str(result).splitlines()[0]


def test_one_small_fault_is_not_taken_for_a_lower_precision(ssd, rng):
    dump = ssd.port(after={"pool2": lambda top: top * rng.uniform(1, 1.002, top.shape)})
    assert kinds(ssd.check(dump)) == []


@pytest.mark.parametrize("factor", [0, 0.5, 2])
def test_int8_does_not_excuse_wrong_offsets(ssd, caffe_blobs, factor):
    dump = pick(caffe_blobs, "data") | {"mbox_loc": factor * caffe_blobs["mbox_loc"]}
    assert ssd.check(dump, preset="int8").verdict == "FAIL"


@pytest.mark.parametrize("preset", ROUNDINGS)
@pytest.mark.parametrize("name", ["mbox_priorbox", "detection_out"])
def test_no_preset_loosens_priors_or_decoding(ssd, caffe_blobs, preset, name):
    dump = pick(caffe_blobs, "data", "mbox_loc", "mbox_conf_flatten", "mbox_priorbox", name)
    dump[name] = dump[name].copy()
    dump[name][..., 3] += 1e-3
    assert name in ssd.check(dump, preset=preset).diverged[0]


@pytest.mark.parametrize("headroom", [0.8, 6])
def test_a_range_calibrated_on_other_inputs_is_no_fault(ssd, headroom):
    dump = rounded(ssd, "int8", after={"conv3/relu": lambda top: int8(top, headroom)})
    result = ssd.check(dump, preset="int8")
    assert result["conv3/relu"].status == "ok"
    assert ("saturates" in str(result)) == (headroom < 1)


def test_saturation_that_harms_the_outputs_does_not_pass(ssd):
    dump = rounded(ssd, "int8", after={"conv1/relu": lambda top: int8(top, 0.3)})
    assert ssd.check(dump, preset="int8").verdict == "INCONCLUSIVE"


@pytest.mark.parametrize("preset", ["float32", "float16"])
def test_a_wrong_weak_channel_is_named(small, preset):
    data = np.random.default_rng(0).normal(size=(1, 4, 8, 8)).astype(np.float32)
    data[:, 2] *= 1e-5 if preset == "float32" else 3e-3
    model = small("r ReLU data r", data=data)
    dump = model.port()
    dump["r"][:, 2] *= 2
    row = model.check(dump, preset=preset)["r"]
    assert row.own.relative_error < PRESETS[preset].floor.largest
    assert row.status == "failed" and row.allowance.channels == '[2] of "r", which has 4'


def test_channels_are_traced_back_through_a_flattened_head(ssd):
    def spoil(top):
        top[:, 5] *= 1.1
        return top

    dump = pick(ssd.port(after={"conv6_mbox_loc": spoil}), *HEADS)
    assert '[5] of "conv6_mbox_loc"' in str(ssd.check(dump))


def test_blank_regions_raise_no_allowance(small):
    """Noise in place of zeros, once normalised, would be as large as any fault."""
    data = np.random.default_rng(0).normal(size=(1, 3, 16, 16)).astype(np.float32)
    data[:, :, :8] = 0
    model = small(
        "c Convolution data c convolution_param { num_output: 4 kernel_size: 3 bias_term: false }",
        "p Pooling c p pooling_param { pool: MAX kernel_size: 2 stride: 2 }",
        "n Normalize p n norm_param { across_spatial: false }",
        data=data,
    )
    dump = model.port(edit={"p": lambda layer: setattr(layer.pooling_param, "pool", 1)})
    row = model.check(pick(dump, "data", "n"))["n"]
    assert row.status == "failed" and row.tolerance < 1e-3


@pytest.mark.parametrize("colour", [(0, 0, 0), (-1.6, -1.8, -1.9)])
def test_a_constant_input_proves_nothing(ssd, colour):
    data = np.ones_like(ssd.inputs["data"]) * np.float32(colour)[:, None, None]
    dump = ssd.port(inputs={"data": data})
    result = ssd.check(dump)
    assert (result.verdict, kinds(result)) == ("INCONCLUSIVE", ["constant_input"]) and not result
    with pytest.raises(AssertionError, match=r"INCONCLUSIVE.*Feed a photo"):
        assert_parity(ssd.deploy, ssd.weights, dump)
    assert ssd.check(dump | {"pool1": dump["pool1"] + 1}).verdict == "FAIL"


def test_priors_alone_prove_nothing(ssd, caffe_blobs):
    assert kinds(ssd.check(pick(caffe_blobs, "data", "mbox_priorbox"))) == ["no_evidence"]


def test_a_partial_dump_passes_unless_an_unmatched_array_may_be_an_output(ssd, caffe_blobs):
    dump = pick(caffe_blobs, "data", "pool1")
    assert "5 of 60 layers match the reference, as far as pool1." in str(ssd.check(dump))
    assert ssd.check(dump | {"copy": dump["pool1"], "step": np.ones(1)}).passed
    assert ssd.check(caffe_blobs | {"output0": np.ones((3, 4))}).passed
    for output in (caffe_blobs["mbox_loc"], np.ones((3, 4))):
        assert kinds(ssd.check(dump | {"output0": output})) == ["unmatched_outputs"]
        assert ssd.check(dump | {"output0": output}, name_map={"output0": None}).passed


def test_no_box_on_either_side_is_not_exercised(ssd):
    data = ssd.inputs["data"].mean() + ssd.inputs["data"] / 1000
    dump = ssd.port(inputs={"data": data})
    assert dump["detection_out"][0, 0, 0, 1] == -1
    result = ssd.check(dump)
    assert result.passed and "not exercised" in result["detection_out"].notes[0]
    assert ssd.check(pick(dump, "data", "detection_out")).verdict == "INCONCLUSIVE"


def test_a_group_whose_noise_would_hide_a_fault_is_inconclusive(small):
    """At int8 nothing is left of a difference between nearly equal values."""
    model = small(
        "c Convolution data c",
        "p Pooling c p pooling_param { kernel_size: 1 }",
        "s Power c s power_param { scale: 1.01 shift: 0.02 }",
        "d Eltwise s,p d eltwise_param { coeff: [1, -1] }",
    )
    dump = model.port(after={"p": int8, "s": lambda top: int8(top, 1.2)})
    result = model.check(pick(dump, "data", "d"), preset="int8")
    assert result.verdict == "INCONCLUSIVE" and result.diverged == []
    assert [row.name for row in result.unsettled] == ["d"]
    assert model.check(dump, preset="int8")["d"].status == "ok"


def test_too_few_digits_are_inconclusive(small, tmp_path):
    model = small("s Power data s power_param { scale: 1e-3 }")
    (folder := tmp_path / "dump").mkdir()
    np.save(folder / "data.npy", model.inputs["data"])
    np.savetxt(folder / "s.txt", model.port()["s"].ravel(), "%.3f")
    result = model.check(folder)
    assert result.verdict == "INCONCLUSIVE" and "more digits" in str(result)


@pytest.mark.parametrize("kept", [None, HEADS, ("data", "detection_out")])
def test_the_fused_forward_pass_is_judged_too(ssd, caffe_blobs, monkeypatch, kept):
    fused = Segment.forward

    def spoiled(segment):
        image = segment.nodes[0].bottom[0]
        image.load(image.host_array() * 1.1)
        return fused(segment)

    monkeypatch.setattr(Segment, "forward", spoiled)
    result = ssd.check(pick(caffe_blobs, *kept or caffe_blobs))
    assert (result.verdict, kinds(result), result.diverged) == ("FAIL", ["forward"], [])


def test_small_errors_that_add_up_do_not_pass(small):
    layers = [f"p{i} Power p{i - 1} p{i} power_param {{ power: 1 }}" for i in range(1, 9)]
    model = small(*layers, p0=(1, 3, 8, 8))
    dump = model.port(after={f"p{i}": lambda top: top * 1.0001 for i in range(1, 9)})
    result = model.check(dump)
    assert (result.verdict, kinds(result)[0], result.diverged) == ("INCONCLUSIVE", "drift", [])


def test_the_reports_give_the_largest_error_and_every_raised_allowance(ssd):
    result = ssd.check(rounded(ssd, "int8"), preset="int8")
    largest = max(row.own.relative_error for row in result.layers if row.own)
    assert f"The largest own error is {largest:.1e}" in str(result)
    raised = [row for row in result.layers if row.allowance and row.allowance.raised]
    assert raised and all(f'"{r.name}" ({r.allowance.raised})' in str(result) for r in raised)
    report = json.loads(reports.to_json(result))
    assert (report["verdict"], report["passed"]) == ("PASS", True)
    for allowance in filter(None, (layer["allowance"] for layer in report["layers"])):
        assert allowance["rms_error"] <= allowance["rms_tolerance"] < math.inf


def test_batch_norm_may_include_its_scale(ssd):
    own = ssd.port("layers")
    hooks = {"": "", ".bn": "/scale", ".relu": "/relu"}
    dump = ssd.inputs | {c + hook: own[c + layer] for c in CHAINS for hook, layer in hooks.items()}
    assert ssd.check(dump).passed
    wrong = {name: dump[name] * 1.01 for name in ("conv3.bn", "conv3.relu")}
    assert ssd.check(dump | wrong).diverged[0] == ["conv3/bn", "conv3/scale"]


def test_a_merged_model_is_sound_though_batch_norm_is_not_in_place(small):
    layers = []
    for i in (1, 2):
        layers += [f"c{i} Convolution r{i - 1} c{i}", f"b{i} BatchNorm c{i} b{i}"]
        layers += [f"s{i} Scale b{i} b{i}", f"r{i} ReLU b{i} r{i}"]
    model = small(*layers, r0=(1, 3, 8, 8))
    own = model.port("layers")
    dump = model.inputs | {"c1": own["s1"], "r1": own["r1"], "c2": own["s2"], "r2": own["r2"]}
    assert model.check(dump).passed
    wrong = {name: dump[name] * 1.01 for name in ("c2", "r2")}
    assert model.check(dump | wrong).diverged == [["c2", "b2", "s2"]]


def test_the_last_relu_alone_may_not_be_missing(ssd):
    dump = pick(ssd.port(instead={"conv6/relu": lambda x: x}), "data", *CHAINS)
    assert ssd.check(dump).diverged == [["conv6", "conv6/bn", "conv6/scale", "conv6/relu"]]


def test_an_output_without_its_in_place_layer_is_inconclusive(small):
    model = small("c Convolution data c", "s Sigmoid c c")
    assert kinds(model.check(model.port("first"))) == ["unfinished_output"]


def test_a_gain_that_is_no_larger_than_int8s_noise_does_not_pass(ssd):
    dump = pick(rounded(ssd, "int8"), *HEADS)
    noise = ssd.check(dump, preset="int8")["mbox_loc"].allowance.rms_error
    assert 0.01 < noise < 0.1
    assert not ssd.check(
        dump | {"mbox_loc": dump["mbox_loc"] * (1 + 1.5 * noise)}, preset="int8"
    ).passed

import json
import tracemalloc

import numpy as np
import pytest

from caffe_py import demo
from caffe_tools.cli import main

INPUT = 'input: "data" input_shape { dim: 2 dim: 4 dim: 8 dim: 8 }'
BODY = """
layer { name: "conv[red]" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: 6 kernel_size: 3 group: 2 } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "scores" type: "InnerProduct" bottom: "conv" top: "scores"
        inner_product_param { num_output: 5 } }
"""
DATA = """
layer {{ name: "set" type: "Data" top: "data" top: "label" transform_param {{ {} }}
         data_param {{ source: "absent" batch_size: 7 backend: LMDB }} }}
"""


@pytest.fixture
def inspect(tmp_path, capsys):
    def run(text, *arguments):
        (tmp_path / "model.prototxt").write_text(text)
        status = main(["inspect", str(tmp_path / "model.prototxt"), *map(str, arguments)])
        out, err = capsys.readouterr()
        return status, json.loads(out) if out and "--json" in arguments else out + err

    return run


def test_counts(inspect):
    _, report = inspect(INPUT + BODY, "--json")
    assert report["parameters"] == (6 * 2 * 9 + 6) + (5 * 216 + 5)
    assert report["flops"] == 2 * (2 * 216 * 18 + 2 * 5 * 216)
    assert report["top_bytes"] == 4 * 2 * (256 + 216 + 5)
    assert inspect(INPUT + BODY)[1].splitlines()[2].split()[:4] == [
        *("conv[red]", "Convolution", "2x6x6x6", "114")
    ]


def test_nothing_is_allocated(inspect):
    inspect(INPUT + BODY)
    tracemalloc.start()
    try:
        _, report = inspect(INPUT + BODY, "--json", "--shape", "data=16,4,2000,2000")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert report["top_bytes"] > 2e9 > 1e7 > peak


def test_a_data_set_is_opened_only_for_shapes_that_nothing_else_gives(inspect):
    stated = DATA.format("crop_size: 9 mean_value: [1, 2, 3, 4]") + BODY
    first = inspect(stated, "--json")[1]["layers"][0]
    assert (first["type"], first["tops"]) == ("Data", {"data": [7, 4, 9, 9], "label": [7]})
    status, message = inspect(DATA.format("") + BODY)
    assert (status, "absent" in message, "--shape" in message) == (2, True, True)
    assert inspect(DATA.format("") + BODY, "--shape", "data=1,2,5,5")[0] == 0
    assert 'Did you mean "data"' in inspect(stated, "--shape", "dta=1")[1]


def test_good_weights_pass(inspect):
    status, report = inspect(demo.DEPLOY.read_text(), demo.WEIGHTS, "--json")
    assert (status, {finding["status"] for finding in report["weights"]}) == (0, {"ok"})


def test_each_fault_of_a_weights_file_is_named(inspect, make_net, tmp_path):
    net, weights = make_net(INPUT + BODY), tmp_path / "w.caffemodel"
    net.params["conv[red]"][1].data[:2] = np.nan
    net.save(weights)
    status, text = inspect(INPUT + BODY.replace('name: "scores"', 'name: "score"'), weights)
    assert status == 1
    assert "conv[red]: 2 of its values are NaN" in text
    assert 'score: The file has no weights for it. Did you mean "scores"?' in text
    _, text = inspect(INPUT + BODY.replace("num_output: 5", "num_output: 4"), weights)
    assert "It needs [(4, 216), (4,)], but the file has [(5, 216), (5,)]" in text


def test_drawing(inspect, tmp_path):
    assert inspect(INPUT + BODY, "--draw", tmp_path / "net.dot")[0] == 0
    assert (tmp_path / "net.dot").read_text().count("->") == 7


@pytest.mark.parametrize(
    ("alias", "twin", "group", "flops"),
    [
        ("CuDNNDeconvolution", "Deconvolution", 1, 2 * (2 * 4 * 8 * 8) * (4 * 9)),
        ("DepthwiseConvolution", "Convolution", 4, 2 * (2 * 4 * 3 * 3) * 9),
    ],
)
def test_an_alias_has_the_flops_of_its_twin(inspect, alias, twin, group, flops):
    for kind in (alias, twin):
        layer = f"""layer {{ name: "y" type: "{kind}" bottom: "data" top: "y"
            convolution_param {{ num_output: 4 kernel_size: 3 stride: 2 group: {group} }} }}"""
        assert inspect(INPUT + layer, "--json")[1]["flops"] == flops


@pytest.mark.parametrize(("filler", "status"), [("xavier", "missing"), ("constant", "ok")])
def test_large_weights_are_not_filled(inspect, make_net, tmp_path, filler, status):
    make_net(INPUT + BODY).save(weights := tmp_path / "w.caffemodel")
    large = f"""layer {{ name: "large" type: "InnerProduct" bottom: "data" top: "large"
        inner_product_param {{ num_output: 100000
                               weight_filler {{ type: "{filler}" value: 1 }} }} }}"""
    tracemalloc.start()
    try:
        _, report = inspect(INPUT + BODY + large, weights, "--json")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 4 * report["parameters"] > 1e8 > 1e7 > peak
    assert report["weights"][-1]["status"] == status

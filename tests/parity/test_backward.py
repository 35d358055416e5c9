import numpy as np
import pytest

import caffe_py
from caffe_py.errors import FormatError
from caffe_py.parity import check_parity
from caffe_py.parity.writing import write_recording


@pytest.fixture
def check(dumps, tmp_path):
    """Checks real Caffe's recording of a training net, with some of its arrays scaled."""

    def run(**factors):
        arrays = dict(np.load(dumps["training.npz"]))
        np.savez(tmp_path / "changed.npz", **{k: a * factors.get(k, 1) for k, a in arrays.items()})
        return check_parity(
            dumps["training.prototxt"], None, tmp_path / "changed.npz", backward=True
        )

    return run


def test_caffes_gradients_pass(check):
    result = check()
    assert result.passed and not result.findings
    assert {row.name for row in result.not_compared} == {"drop"}
    assert sum(row.status == "ok" for row in result.gradients) == 21


def test_a_wrong_parameter_gradient_is_blamed_on_its_layer(check):
    result = check(**{"param_diff/8/0": 1.0005, "param_diff/3/1": 1.0005})
    assert [(row.name, row.blob) for row in result.failures] == [
        ("scale1", "parameter 1"),
        ("conv3", "parameter 0"),
    ]


def test_a_wrong_blob_gradient_is_blamed_on_the_layer_that_wrote_it(check):
    assert check(**{"top_diff/6/0": 1.0005}).diverged == [["tanh2"]]


def test_a_dump_without_gradients_is_refused(ssd, caffe_blobs):
    with pytest.raises(FormatError, match="no gradients"):
        ssd.check(caffe_blobs, backward=True)


def test_a_top_that_a_later_layer_overwrites_is_seen_as_caffe_sees_it(small, tmp_path):
    """Caffe's ReLU takes its gradient from the signs that the layer after it has left."""
    model = small("c Convolution data c", "r ReLU c c", "s Power c c power_param { scale: -1 }")
    model.deploy.write_text(f"force_backward: true {model.deploy.read_text()}")
    net = caffe_py.Net(model.deploy, model.weights, caffe_py.TEST)
    net.blobs["data"].data[...] = model.inputs["data"]
    write_recording(net, tmp_path / "recorded.npz", model.weights, backward=True)
    assert not net.params["c"][0].diff.any()
    assert model.check(tmp_path / "recorded.npz", backward=True).passed

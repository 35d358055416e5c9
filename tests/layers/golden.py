"""Checks a net against values recorded from the original programs, on the current device.

Each NAME.prototxt has a NAME.npz with these keys:

    input/BLOB, param/LAYER/I           set before the forward pass
    top/LAYER/BLOB                      right after that layer's forward
    param_after/LAYER/I                 a parameter that forward changes
    top_diff/BLOB                       set before the backward pass
    input_diff/BLOB, param_diff/LAYER/I after it
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

import caffe_py

CASES = sorted((Path(__file__).parents[1] / "data/golden/layers").glob("*.prototxt"))
VALUE_TOLERANCE, GRADIENT_TOLERANCE = 2e-5, 1e-4  # as shares of the expected array's peak


def assert_matches(found, expected, tolerance, what):
    assert found.shape == expected.shape, what
    allowed = tolerance * np.abs(expected).max(initial=0) + 1e-6
    np.testing.assert_allclose(found, expected, 0, allowed, equal_nan=False, err_msg=what)


def load_case(prototxt):
    """The net with its inputs and weights set, its parameters by key, and the recording by kind."""
    recording = defaultdict(dict)
    with np.load(prototxt.with_suffix(".npz")) as arrays:
        for key, array in arrays.items():
            kind, _, name = key.partition("/")
            recording[kind][name] = array
    phase = caffe_py.TRAIN if "phase: TRAIN" in prototxt.read_text() else caffe_py.TEST
    net = caffe_py.Net(prototxt, phase)
    params = {f"{k}/{i}": blob for k, blobs in net.params.items() for i, blob in enumerate(blobs)}
    shapes = {key: array.shape for key, array in recording["param"].items()}
    assert {key: blob.shape for key, blob in params.items()} == shapes
    for blobs, kind in ((params, "param"), (net.blobs, "input")):
        for name, array in recording[kind].items():
            blobs[name].data[...] = array
    return net, params, recording


def check_case(prototxt):
    """Layer by layer, forward and then backward."""
    net, params, recording = load_case(prototxt)
    unseen = dict(recording["top"])
    for index, node in enumerate(net.nodes):
        net._forward(index, index)
        for name in node.top_names if node.type != "Input" else ():
            key = f"{node.name}/{name}"
            assert_matches(net.blobs[name].data, unseen.pop(key), VALUE_TOLERANCE, key)
    assert not unseen
    for key, array in recording["param_after"].items():
        assert_matches(params[key].data, array, VALUE_TOLERANCE, f"parameter {key}")
    if recording["input_diff"] or recording["param_diff"]:
        check_backward(net, params, recording)


def check_backward(net, params, recording):
    for name, array in recording["top_diff"].items():
        net.blobs[name].diff[...] = array
    net.backward()
    for blobs, kind in ((net.blobs, "input_diff"), (params, "param_diff")):
        for name, array in recording[kind].items():
            assert_matches(blobs[name].diff, array, GRADIENT_TOLERANCE, f"gradient of {name}")

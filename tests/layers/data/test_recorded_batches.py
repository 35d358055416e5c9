"""The data layers against real Caffe's batches."""

import json
from pathlib import Path

import numpy as np
import pytest

import caffe_py

DATA = Path(__file__).parents[2] / "data"
LAYERS = json.loads((DATA / "data_layers" / "cases.json").read_text())["layers"]

SHAPES = f"""type: "AnnotatedData"
    data_param {{ source: "{(DATA / "shapes" / "test10_lmdb").as_posix()}" batch_size: 10 }}
    transform_param {{
      scale: 0.015625 mean_value: [104, 117, 123] resize_param {{ height: 128 width: 128 }}
    }}"""


@pytest.mark.parametrize("name", LAYERS)
def test_batches_are_caffes(name, data_net):
    net = data_net(LAYERS[name])
    keys = [key for key in np.load("batches.npz") if key.startswith(f"{name}/")]
    assert keys
    # OpenCV's builds with and without IPP round bicubic interpolation differently.
    levels = 1 if name == "warp_cubic" else 0
    for index in range(len(keys) // 2):
        for top, values in net.forward().items():
            expected = np.load("batches.npz")[f"{name}/{index}/{top}"]
            assert values.shape == expected.shape
            np.testing.assert_allclose(values, expected, rtol=0, atol=levels * (top == "data"))


def test_first_batch_of_the_shapes_set(data_net):
    outputs = data_net(SHAPES, caffe_py.TEST).forward()
    for top, expected in np.load(DATA / "shapes" / "first_test_batch.npz").items():
        np.testing.assert_array_equal(outputs[top], expected, strict=True)

import numpy as np
import pytest

from caffe_py.maths.boxes import to_corners


def prototxt(layer, inputs):
    declared = "".join(
        f'input: "{name}" input_shape {{ dim: {list(np.shape(values))} }}\n'
        for name, values in inputs.items()
    )
    bottoms = " ".join(f'bottom: "{name}"' for name in inputs)
    return f'{declared}layer {{ name: "subject" {bottoms} top: "out" {layer} }}\n'


@pytest.fixture
def one_layer(make_net):
    """one_layer(type and settings, **bottoms) is a filled net of that layer, with the top "out"."""

    def make(layer, dtype=np.float32, **inputs):
        net = make_net("force_backward: true\n" + prototxt(layer, inputs), dtype=dtype)
        for name, values in inputs.items():
            net.blobs[name].data[...] = values
        return net

    return make


@pytest.fixture
def in_opencv():
    """As `one_layer`, but the output of OpenCV's implementation. Mark the test `opencv4`."""
    import cv2

    def run(layer, **inputs):
        net = cv2.dnn.readNetFromCaffe(np.frombuffer(prototxt(layer, inputs).encode(), np.uint8))
        for name, values in inputs.items():
            net.setInput(np.float32(values), name)
        return net.forward()

    return run


@pytest.fixture
def draw_priors(rng):
    def draw(count):
        corners = to_corners(rng.uniform([0, 0, 0.1, 0.1], [1, 1, 0.5, 0.5], (count, 4)))
        variances = np.tile([0.1, 0.15, 0.2, 0.25], (count, 1))
        return np.float32([corners, variances]).reshape(1, 2, -1)

    return draw

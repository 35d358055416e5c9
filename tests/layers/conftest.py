import numpy as np
import pytest

import caffe_py


@pytest.fixture
def run_layer(make_net):
    """run_layer(inside of `layer { }`, *arrays) gives a net that has run x0, x1 ... to y0, y1 ...

    The layer is called "it".
    """

    def run(layer, *bottoms, tops=1, params=(), phase=caffe_py.TEST):
        arrays = {f"x{i}": np.asarray(values, np.float32) for i, values in enumerate(bottoms)}
        inputs = "".join(
            f'layer {{ name: "{name}" type: "Input" top: "{name}" '
            f"input_param {{ shape {{ dim: {list(array.shape)} }} }} }}\n"
            for name, array in arrays.items()
        )
        wiring = [f'bottom: "{name}"' for name in arrays] + [f'top: "y{i}"' for i in range(tops)]
        text = f'force_backward: true\n{inputs}layer {{ name: "it" {" ".join(wiring)} {layer} }}'
        net = make_net(text, phase)
        for blob, values in zip(net.layers[-1].blobs, params, strict=False):
            blob.data[...] = np.reshape(values, blob.shape)
        net.forward(**arrays)
        return net

    return run

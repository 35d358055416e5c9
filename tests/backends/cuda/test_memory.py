"""Users' views stay true on a GPU, and values cross only when someone reads them."""

import numpy as np

from caffe_py import demo
from caffe_py.blob import Blob
from caffe_py.net import Net
from caffe_py.runtime import device

from . import stand_in

DOUBLING = """force_backward: true input: "x" input_shape { dim: [1, 3] }
layer { name: "twice" type: "Scale" bottom: "x" top: "y" scale_param { filler { value: 2 } } }"""


def test_views_that_are_held_see_each_pass(gpu, make_net):
    net = make_net(DOUBLING)
    x, y, weights = net.blobs["x"].data[0], net.blobs["y"].data[0], net.params["twice"][0].data
    dx, dy = net.blobs["x"].diff[0], net.blobs["y"].diff[0]
    for factor in (2, 3, 4):
        x[:], dy[:], weights[:] = [1, 2, factor], factor, factor
        net.forward()
        assert y.tolist() == [factor, 2 * factor, factor**2]
        net.backward()
        assert dx.tolist() == [factor**2] * 3


def test_a_write_through_a_view_that_is_gone_counts(gpu, make_net):
    net = make_net(DOUBLING)
    view = net.blobs["x"].data
    net.forward()
    view[...] = 5
    del view
    assert net.forward()["y"].tolist() == [[10] * 3]


def test_so_does_one_to_what_the_gpu_wrote(gpu, make_net):
    net = make_net(DOUBLING)
    view = net.blobs["y"].data
    net.forward()
    view[...] = 5
    del view
    assert device.to_host(net.blobs["y"].array).tolist() == [[5] * 3]


def test_views_are_numpy_arrays(gpu):
    blob = Blob((2,))
    blob.array = gpu.xp.asarray([1, 2])
    assert not isinstance(blob.array, np.ndarray)
    blob.data[0] += 4
    assert type(blob.data) is np.ndarray
    assert device.to_host(blob.array).tolist() == [5, 2]


def test_only_inputs_and_outputs_cross(stand_in_gpu, monkeypatch):
    def spy(owner, name):
        sizes, original = [], getattr(owner, name)
        record = lambda *args: sizes.append(np.size(args[0])) or original(*args)  # noqa: E731
        monkeypatch.setattr(owner, name, record)
        return sizes

    net = Net(demo.DEPLOY, weights=demo.WEIGHTS)
    image = np.random.default_rng(0).standard_normal(net.blobs["data"].shape)
    with device.using(stand_in_gpu):
        net.forward(data=image)
        down, made = spy(stand_in.xp, "asnumpy"), spy(stand_in.xp, "asarray")
        up = spy(stand_in.DeviceArray, "set")
        net.forward(data=image)
    priors = [node.top[0].count for node in net.nodes if node.type == "PriorBox"]
    output = net.blobs["detection_out"].data_memory.size
    assert image.size in up and {*up, *made} <= {image.size, *priors, output}
    assert down == [output]

"""What the machine cannot hold is refused before it is allocated."""

import tracemalloc

import numpy as np
import pytest

import caffe_py
from caffe_py import limits
from caffe_py.errors import LimitError


def net_text(shape, layer):
    return f"""layer {{ type: "Input" top: "x" input_param {{ shape {{ dim: {shape} }} }} }}
        layer {{ name: "it" bottom: "x" top: "y" {layer} }}"""


def convolution(settings):
    return f'type: "Convolution" convolution_param {{ num_output: 1 {settings} }}'


@pytest.fixture
def allocated():
    """Gives the most bytes that were held at once."""
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize("phase", [caffe_py.TRAIN, caffe_py.TEST])
@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        ([1, 100_000_000], 'type: "ReLU" loss_weight: 1'),
        ([1, 1], 'type: "Tile" tile_param { tiles: 100000000 }'),
        ([1, 10_000], 'type: "InnerProduct" inner_product_param { num_output: 10000 }'),
        ([1, 1, 1, 1], convolution("kernel_size: 1 pad: 10000 stride: 20000")),
        ([1, 1, 99, 99, 99], convolution("kernel_size: 9")),
    ],
    ids=["loss", "top", "weights", "padding", "columns"],
)
def test_too_little_memory(make_net, monkeypatch, allocated, shape, layer, phase):
    monkeypatch.setattr(limits, "free_memory", lambda: 200 << 20)
    net = make_net(net_text(shape, layer), phase)
    with pytest.raises(LimitError, match=r"net0.prototxt:\d: layer.* MiB of memory, but 200 MiB"):
        net.forward()
    assert allocated() < 20 << 20


def test_an_input_that_grows_is_checked_again(make_net, monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 200 << 20)
    net = make_net(net_text([1, 1], 'type: "Tile" tile_param { tiles: 1000 }'), caffe_py.TRAIN)
    net.forward()
    net.blobs["x"].reshape(100_000, 1)
    with pytest.raises(LimitError, match='layer "it"'):
        net.forward()


def test_padding_counts_as_a_blob(make_net):
    with pytest.raises(LimitError, match=r'"it".*padded'):
        make_net(net_text([1, 1, 1, 1], convolution("kernel_size: 1 pad: 99999 stride: 199999")))


def test_the_whole_net_is_limited(make_net):
    tops = " ".join(f'top: "x{i}"' for i in range(40))
    with pytest.raises(LimitError, match="the limit is 256 GiB"):
        make_net(f'layer {{ type: "Input" {tops} input_param {{ shape {{ dim: 2000000000 }} }} }}')


def test_a_failed_allocation_names_the_layer(make_net):
    net = make_net(net_text([1], 'type: "ReLU"'), caffe_py.TRAIN)
    net.layers[1].forward = lambda bottom, top: np.empty(1 << 60, np.uint8)
    with pytest.raises(LimitError, match=r'layer "it".*Out of memory'):
        net.forward()


@pytest.mark.parametrize(("limit", "free"), [("max", 3072), ("2000", 1400)])
def test_free_memory_is_the_machines_or_the_containers(tmp_path, monkeypatch, limit, free):
    (tmp_path / "meminfo").write_text("MemFree:  9 kB\nMemAvailable:  2 kB\nSwapFree:  1 kB\n")
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    (tmp_path / "memory.stat").write_text("anon 500\nfile 900\nshmem 100\nanon_thp 7\n")
    monkeypatch.setattr(limits, "_MEMINFO", tmp_path / "meminfo")
    monkeypatch.setattr(limits, "_CGROUP", tmp_path)
    assert limits.free_memory() == free


def test_a_large_top_gets_its_loss_weight(make_net):
    net = make_net(net_text([100_000], 'type: "ReLU" loss_weight: 0.5'))
    net.blobs["x"].data[...] = 1
    assert net.forward_loss() == 50_000

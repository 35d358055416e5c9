"""A layer in place on a Reshape's top also changes the bottom, for all who read that later."""

import numpy as np
import pytest

from caffe_tools.cli import main

POOL = "pooling_param { pool: AVE kernel_size: 3 pad: 1 }"


def random_layers(rng):
    layers, images, views = ["c0 Convolution data c0"], ["c0"], []
    for i in range(1, rng.integers(4, 9)):
        kind, source = int(rng.integers(6)), rng.choice(images)
        if kind < 2:
            settings = " reshape_param { shape { dim: [0, 2, -1, 8] } }"
            layers.append(f"v{i} {('Flatten', 'Reshape')[kind]} {source} v{i}" + settings * kind)
            layers.append(f"a{i} {rng.choice(['ReLU', 'Sigmoid', 'TanH'])} v{i} v{i}")
            views.append(f"v{i}")
        elif kind == 2 and views:
            settings = "inner_product_param { num_output: 20 }"
            layers.append(f"c{i} InnerProduct {rng.choice(views)} c{i} {settings}")
        else:
            ways = f"Convolution {source} c{i}", f"Pooling {source} c{i} {POOL}"
            layers.append(f"c{i} " + rng.choice([*ways, f"Eltwise {source},{images[-1]} c{i}"]))
            images.append(f"c{i}")
    return layers


@pytest.mark.parametrize("seed", range(12))
def test_sound_ports_pass_and_a_fault_is_found(small, tmp_path, seed):
    layers = random_layers(np.random.default_rng(seed))
    model = small(*layers)
    for form in ("blobs", "first", "layers"):
        assert model.check(model.port(form)).passed, form
    last = [layer.split()[0] for layer in layers if layer.startswith("c")][-1]
    assert model.check(model.port("layers", after={last: lambda y: y * 1.1})).diverged == [[last]]

    model.deploy.write_text(f"force_backward: true {model.deploy.read_text()}")
    np.save(x := tmp_path / "x.npy", model.inputs["data"])
    arguments = model.deploy, model.weights, "--input", x, "-o", tmp_path / "all.npz", "--backward"
    main(["dump", *map(str, arguments)])
    assert model.check(tmp_path / "all.npz", backward=True).passed


def test_a_port_that_reads_the_unchanged_bottom_fails(small):
    model = small("a Convolution data a", "v Flatten a v", "r ReLU v v", "b Eltwise a,a b")
    dump = model.port("layers")
    np.testing.assert_array_equal(dump["b"], 2 * np.maximum(dump["a"], 0))
    assert model.check(dump | {"b": 2 * dump["a"]}).diverged == [["b"]]

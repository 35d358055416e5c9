import itertools
import zipfile
from pathlib import Path

import numpy as np
import pytest

import caffe_py
from caffe_py import demo
from caffe_py.formats.prototxt import read_net
from caffe_py.parity import check_parity

DUMPS = Path(__file__).parents[1] / "data" / "dumps"


class Model:
    """A prototxt, its weights and its inputs, and a port of it into which faults are planted."""

    def __init__(self, deploy, weights, inputs):
        self.deploy, self.weights, self.inputs = deploy, weights, inputs

    def port(self, form="blobs", after=None, edit=None, instead=None, inputs=None):
        """The port's dump: "blobs" after the pass, "first" writes of blobs, or own "layers".

        By layer name, `after` changes a top, `instead` computes it from the bottoms, and `edit`
        changes the layer's settings.
        """
        param = read_net(self.deploy).param
        for layer in param.layer:
            (edit or {}).get(layer.name, lambda layer: None)(layer)
        net = caffe_py.Net(param, caffe_py.TEST, weights=self.weights)
        for name, values in (inputs or self.inputs).items():
            net.blobs[name].reshape(*values.shape)
            net.blobs[name].data[...] = values
        layers, first = {}, {}
        for node in net.nodes:
            bottoms = [blob.data.copy() for blob in node.bottom]
            node.forward()
            top = node.top[0]
            if node.name in (instead or {}):
                top.data[...] = instead[node.name](*bottoms, *(b.data for b in node.layer.blobs))
            if node.name in (after or {}):
                top.data[...] = after[node.name](top.data.copy())
            if node.type != "Split":
                layers[node.name] = top.data.copy()
                for name, blob in zip(node.top_names, node.top, strict=True):
                    first.setdefault(name, blob.data.copy())
        blobs = {name: blob.data.copy() for name, blob in net.blobs.items()}
        return {"blobs": blobs, "first": first, "layers": layers}[form]

    def check(self, reference, **options):
        return check_parity(self.deploy, self.weights, reference, **options)


@pytest.fixture(scope="session")
def caffe_blobs():
    """Real Caffe's blobs for the demo's SSD."""
    with np.load(demo.REFERENCE) as arrays:
        return dict(arrays)


@pytest.fixture(scope="session")
def ssd(caffe_blobs):
    return Model(demo.DEPLOY, demo.WEIGHTS, {"data": caffe_blobs["data"]})


@pytest.fixture(scope="session")
def dumps(tmp_path_factory):
    """The path of one of real Caffe's dumps, by name."""
    folder = tmp_path_factory.mktemp("dumps")
    paths = {path.stem + path.suffix.replace(".zip", ""): path for path in DUMPS.iterdir()}
    for path in DUMPS.glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder / path.stem)
        paths[path.stem] = folder / path.stem
    return paths


@pytest.fixture
def small(tmp_path):
    """small(*layers, data=shape, ...) is a Model with seeded weights and inputs.

    A layer is "name Type bottom,bottom top settings".
    """
    numbers = itertools.count()

    def make(*layers, **shapes):
        rng = np.random.default_rng(0)
        inputs = {
            name: rng.normal(size=shape).astype(np.float32) if isinstance(shape, tuple) else shape
            for name, shape in (shapes or {"data": (1, 3, 8, 8)}).items()
        }
        lines = [
            f'input: "{name}" input_shape {{ dim: {list(values.shape)} }}'
            for name, values in inputs.items()
        ]
        for layer in layers:
            name, kind, bottoms, top, *settings = layer.split(" ", 4)
            wires = "".join(f'bottom: "{bottom}" ' for bottom in bottoms.split(","))
            if kind == "Convolution" and not settings:
                settings = ["convolution_param { num_output: 4 kernel_size: 3 pad: 1 }"]
            rest = f'{wires} top: "{top}" {"".join(settings)}'
            lines.append(f'layer {{ name: "{name}" type: "{kind}" {rest} }}')
        deploy = tmp_path / f"small{next(numbers)}.prototxt"
        deploy.write_text("\n".join(lines), encoding="utf-8")
        net = caffe_py.Net(deploy, caffe_py.TEST)
        for layer in net.layers:
            for blob in layer.blobs:
                low, high = (0.2, 0.6) if layer.type == "BatchNorm" else (-0.5, 0.5)
                blob.data[...] = rng.uniform(low, high, blob.shape)
        net.save(deploy.with_suffix(".caffemodel"))
        return Model(deploy, deploy.with_suffix(".caffemodel"), inputs)

    return make

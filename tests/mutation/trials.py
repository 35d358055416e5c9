"""One damaged input for each seed, taken as far as it goes. Only a CaffeError may stop it."""

import contextlib
import functools
import json
import os
import random
import shutil
import tracemalloc
from pathlib import Path

import numpy as np

import caffe_py
from caffe_py import darknet
from caffe_py.errors import CaffeError, DataError, LimitError
from caffe_py.formats.datasets.database import write_database
from caffe_py.formats.prototxt import parse_net, read_net, read_solver, write_message
from caffe_py.parity import check_parity
from caffe_py.proto.caffe_pb2 import NetParameter
from caffe_py.registry import layer_type_list
from caffe_py.training import prefetch

from . import mutators

GOLDEN = Path(__file__).parents[1] / "data" / "golden"
LAYERS = sorted((GOLDEN / "layers").glob("*.prototxt"))
SOLVERS = sorted((GOLDEN / "solvers").glob("*.prototxt"))
DATA = GOLDEN.parent / "data_layers"
MODELS = [
    Path(caffe_py.__file__).parent / "demo" / "deploy.prototxt",
    *map(Path, filter(None, os.environ.get("CAFFE_PY_MUTATED_MODELS", "").split(os.pathsep))),
]
SMALL_NET = """
layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [1, 2, 6, 6] } } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 3 kernel_size: 3 weight_filler { type: "xavier" } } }
layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "scale" type: "Scale" bottom: "conv" top: "conv" scale_param { bias_term: true } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool" pooling_param { kernel_size: 2 } }
layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc"
  inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }
layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }
"""
_MOST_VALUES_RUN = 1 << 21
"""A larger net that fits in memory is only built: it would be slow, and rightly so."""
_LEAST_VALUES_REFUSED = 1 << 30
_MOST_IMAGES_READ = 100


@functools.cache
def _definition(path):
    return read_net(path).param.SerializeToString()


def _is_slow(net):
    blobs = [*net.blobs.values(), *(blob for layer in net.layers for blob in layer.blobs)]
    return _MOST_VALUES_RUN < sum(blob.count for blob in blobs) < _LEAST_VALUES_REFUSED


def _inputs(net, recording, rng):
    recorded = {key.rpartition("/")[2]: values for key, values in recording.items()}
    resize = mutators.resizer(rng) if rng.random() < 0.25 else tuple
    inputs = {}
    for name in net.inputs:
        if (blob := net.blobs[name]).count <= _MOST_VALUES_RUN:
            values = recorded.get(name, np.random.default_rng(0).random(997, np.float32))
            values = np.resize(values, resize(blob.shape))
            inputs[name] = mutators.spoil(values, rng) if rng.random() < 0.2 else values
    return inputs


def _build(path, phase):
    tracemalloc.start()
    try:
        return caffe_py.Net(path, phase)
    finally:
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 32 << 20, "building allocates"


def _forward(path, phase, inputs, whole):
    caffe_py.set_random_seed(0)
    net = caffe_py.Net(path, phase)
    for blob in (parameter.blob for parameter in net.learnable):
        if blob.count <= _MOST_VALUES_RUN and not blob.data.any():
            blob.data[...] = np.random.default_rng(0).random(blob.shape) / blob.count**0.5
    if any(net.blobs[name].shape != values.shape for name, values in inputs.items()):
        with contextlib.suppress(DataError):
            net.forward()  # so that there is a plan for the old shapes
    for name, values in inputs.items():
        net.blobs[name].reshape(*values.shape)
        net.blobs[name].data[...] = values
    if whole:
        return net, net.forward()
    net._forward(0, len(net.layers) - 1)
    return net, {name: net.blobs[name].data for name in net.outputs}


def _assert_agree(found, expected):
    """Finite values agree, and NaN stays NaN. Fusing may turn an infinity into NaN, or back."""
    for name, values in expected.items():
        assert found[name].shape == values.shape, "the two ways give other shapes"
        assert not np.isfinite(found[name][np.isnan(values)]).any(), "the whole pass loses NaN"
        finite = np.isfinite(values)
        if finite.all() and (size := np.abs(values).max(initial=1)) < 1e30:
            assert (np.abs(found[name] - values) <= 1e-3 * size).all(), "the two ways disagree"


def _net(paths, rng, folder):
    source = rng.choice(paths or _small_model(folder)[:1])
    param = NetParameter.FromString(_definition(source))
    phase = param.state.phase if rng.random() < 0.8 else rng.randrange(2)
    param.force_backward = True
    for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 2, 3])):
        mutators.mutate_net(param, layer_type_list(), rng)
    write_message(path := folder / "net.prototxt", param)
    if _is_slow(net := _build(path, phase)):
        return
    recording = {}
    if source.with_suffix(".npz").exists():
        with np.load(source.with_suffix(".npz")) as arrays:
            recording = {key: arrays[key] for key in arrays if key.startswith("input/")}
    inputs = _inputs(net, recording, rng)
    try:
        whole, found = _forward(path, phase, inputs, whole=True)
    except CaffeError as error:
        whole = None
        if isinstance(error, LimitError):
            raise
    stepped, expected = _forward(path, phase, inputs, whole=False)
    # Near float32's end, the order of a sum decides whether it overflows.
    may_overflow = any((np.abs(x[np.isfinite(x)]) > 1e30).any() for x in inputs.values())
    if whole is not None and not may_overflow:
        _assert_agree(found, expected)
    stepped.backward(**{name: np.ones_like(values) for name, values in expected.items()})


def _solver(rng, folder):
    settings = read_solver(rng.choice(SOLVERS))
    settings.snapshot_prefix = str(folder / "snapshot")
    for _ in range(rng.randint(1, 2)):
        mutators.mutate_message(settings, rng, stated_share=0.4)
    settings.iter_size = min(settings.iter_size, 3)
    write_message(path := folder / "net.prototxt", settings)
    solver = caffe_py.get_solver(path)
    if not _is_slow(solver.net):
        solver.step(3)
        solver.snapshot()


def _data_layer(rng, folder):
    """It needs `folder` to be the current one."""
    if not (folder / "set").exists():
        shutil.copytree(DATA, folder, dirs_exist_ok=True)
        with np.load(DATA / "records.npz") as records:
            for name in {key.split("/")[0] for key in records}:
                keys = (key for key in records if key.startswith(f"{name}/"))
                write_database(name, "lmdb", [(k.encode(), records[k].tobytes()) for k in keys])
    fields = rng.choice(list(json.loads((DATA / "cases.json").read_text())["layers"].values()))
    param = parse_net(f'layer {{ top: "data" top: "label" {fields} }}').param
    for _ in range(rng.randint(1, 3)):
        settings = [v for field, v in param.layer[0].ListFields() if field.name.endswith("_param")]
        mutators.mutate_message(rng.choice(settings), rng, stated_share=0.4)
    write_message(path := folder / "net.prototxt", param)
    caffe_py.set_random_seed(0)
    prefetch.set_workers(0)  # stopping tracemalloc crashes CPython if another thread allocates
    try:
        net = caffe_py.Net(path, rng.randrange(2))
        if not _is_slow(net) and net.blobs["data"].shape[0] <= _MOST_IMAGES_READ:
            net.forward()
    finally:
        prefetch.set_workers(None)


def _small_model(folder):
    deploy, weights = folder / "small.prototxt", folder / "small.caffemodel"
    if not weights.exists():
        deploy.write_text(SMALL_NET)
        caffe_py.set_random_seed(0)
        net = caffe_py.Net(deploy)
        for blob in net.params["norm"]:
            blob.data[...] = 1
        net.forward(data=np.random.default_rng(0).random((1, 2, 6, 6)))
        np.savez(folder / "small.npz", **{name: blob.data for name, blob in net.blobs.items()})
        net.save(weights)
    return deploy, weights


def _caffemodel(rng, folder):
    deploy, weights = _small_model(folder)
    content = weights.read_bytes()
    if rng.random() < 0.5:
        content = mutators.mutate_bytes(content, rng)
    else:
        param = NetParameter.FromString(content)
        layer = rng.choice([layer for layer in param.layer if layer.blobs])
        mutators.mutate_message(rng.choice([layer, *layer.blobs]), rng)
        content = param.SerializePartialToString()
    (path := folder / "mutant.caffemodel").write_bytes(content)
    caffe_py.Net(deploy, path, caffe_py.TEST).forward()


def _cfg(rng, folder):
    text = mutators.mutate_numbers((GOLDEN / "darknet" / "net.cfg").read_text(), rng)
    (path := folder / "net.cfg").write_text(text)
    net = darknet.load_darknet(path, GOLDEN / "darknet" / "net.weights")
    if not _is_slow(net):
        darknet.detect(net, np.full((5, 7, 3), 0.3, np.float32))


def _dump(rng, folder):
    deploy, weights = _small_model(folder)
    path = folder / "mutant.npz"
    if rng.random() < 0.5:
        path.write_bytes(mutators.mutate_bytes((folder / "small.npz").read_bytes(), rng))
    else:
        with np.load(folder / "small.npz") as stored:
            arrays = dict(stored)
        name = rng.choice(sorted(arrays))
        arrays[name] = mutators.mutate_array(arrays[name], rng)
        np.savez(path, **arrays)
    check_parity(deploy, weights, path)


KINDS = {
    "layer": (functools.partial(_net, LAYERS), 64),
    "chain": (functools.partial(_net, None), 6),
    "solver": (_solver, 6),
    "data layer": (_data_layer, 8),
    "model": (functools.partial(_net, MODELS), 2),
    "caffemodel": (_caffemodel, 6),
    "cfg": (_cfg, 4),
    "dump": (_dump, 4),
}
"""Each kind of trial, and its share of the seeds."""
_KIND_OF_SEED = [kind for kind, (_, share) in KINDS.items() for _ in range(share)]


def kind_of(seed):
    return _KIND_OF_SEED[seed % len(_KIND_OF_SEED)]


def run_trial(seed, folder):
    """Whether the input was accepted."""
    trial, _ = KINDS[kind_of(seed)]
    try:
        with np.errstate(all="ignore"):
            trial(random.Random(seed), folder)
    except CaffeError as error:
        assert not isinstance(error.__cause__, MemoryError), f"refused too late: {error}"
        return False
    return True

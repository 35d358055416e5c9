"""However a file is damaged, its reader succeeds or raises one of our exceptions.

For a longer run: CAFFE_PY_MUTATIONS=20000 pytest tests/formats/test_mutated_files.py
"""

import os
import random

import pytest

from caffe_py.errors import CaffeError
from caffe_py.formats.caffemodel import read_mean, read_weights
from caffe_py.formats.labelmap import read_label_map
from caffe_py.formats.prototxt import read_net, read_solver
from caffe_py.proto.caffe_pb2 import BlobProto, NetParameter

MUTATIONS = int(os.environ.get("CAFFE_PY_MUTATIONS", "400"))

NET = rb"""input: "x" input_dim: [1, 3, 4, 4]  # comment
layer { name: "c\x41" type: 'Convolution' bottom: "x" top: "y" include < phase: TEST >
  convolution_param { num_output: 2 engine: CAFFE weight_filler { std: -1.5e-2f } } }
layer { name: "b" type: "BatchNorm" param {} param {} param {} clip_param { min: 0 max: 6 } }
"""
OLD_NET = b"""input: "x" input_shape { dim: 1 }
layers { bottom: "x" top: "p" layer { type: "padding" pad: 1 } }
layers { bottom: "p" top: "y" layer { name: "c" type: "conv" kernelsize: 3 blobs_lr: 1 } }
layers { name: "d" type: DATA param: "w" data_param { scale: 2 } }
"""
BLOBS = [
    BlobProto(shape={"dim": [1, 2]}, data=[1, 2]),
    BlobProto(num=1, channels=1, height=1, width=1, double_data=[3]),
    BlobProto(shape={"dim": [2]}, raw_data_type="FLOAT16", raw_data=bytes(4)),
]
WEIGHTS = NetParameter(
    layer=[{"name": "a", "type": "Scale", "blobs": BLOBS}],
    layers=[{"name": "b", "type": "LRN", "blobs": BLOBS}, {"layer": {"blobs": BLOBS}}],
)
CASES = {
    "net": (read_net, NET),
    "old net": (read_net, OLD_NET),
    "solver": (read_solver, b'base_lr: 0.1 solver_type: ADAM net_param { layer { top: "a" } }'),
    "label map": (read_label_map, b'item { name: "a" label: 0 } item { name: "b" label: 1 }'),
    "caffemodel": (read_weights, WEIGHTS.SerializeToString()),
    "mean": (read_mean, BLOBS[1].SerializeToString()),
}
SPLINTERS = [
    *(bytes([byte]) for byte in b"{}<>[]:,;#'\"\\-\n\r\0\xff\x2d"),
    *rb"9999999999999999999999 1e999 nan \777 \xff \ud800 \U99999999 engine: layer".split(),
    b"\xff" * 9 + b"\x01",
]


def mutate(content, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        elsewhere = rng.randrange(len(content) + 1)
        pieces = [b"", rng.randbytes(1), rng.choice(SPLINTERS), content[elsewhere : elsewhere + 20]]
        removed = rng.choice([0, 0, 1, 1, 1, 8, len(content)])
        content = content[:start] + rng.choice(pieces) + content[start + removed :]
    return content


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("read", "clean"), CASES.values(), ids=CASES)
def test_only_our_exceptions_escape(tmp_path, read, clean):
    path = tmp_path / "mutant"
    path.write_bytes(clean)
    read(path)
    rng = random.Random(0)
    refused = 0
    for _ in range(MUTATIONS):
        path.write_bytes(mutate(clean, rng))
        try:
            read(path)
        except CaffeError as error:
            assert str(path) in str(error)
            refused += 1
    assert 0 < refused < MUTATIONS

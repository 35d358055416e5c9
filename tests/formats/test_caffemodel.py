import struct

import numpy as np
import pytest

from caffe_py import limits
from caffe_py.errors import FormatError, LimitError
from caffe_py.formats import caffemodel, prototxt
from caffe_py.formats.caffemodel import read_weights, write_caffemodel
from caffe_py.formats.weights import StoredBlob
from caffe_py.proto.caffe_pb2 import BlobProto, NetParameter, SolverState

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3) / 4
FLAT = VALUES.ravel().tolist()
SHAPE = {"dim": [2, 3]}
BLOB = BlobProto(shape=SHAPE, data=FLAT)
NET = NetParameter(name="n", layer=[{"name": "层", "type": "InnerProduct", "blobs": [BLOB]}])


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "权重.caffemodel"
        path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
        return path

    return save


def net_with(blob, more=b""):
    """A caffemodel spelled by hand, for encodings that the library does not write."""
    layer = b"\x0a\x01a" + b"\x3a" + bytes([len(blob)]) + blob + more
    return b"\xa2\x06" + bytes([len(layer)]) + layer


def unpacked(tag, code, values):
    return b"".join(tag + struct.pack(code, value) for value in values)


@pytest.mark.parametrize(
    "net",
    [
        NET,
        NetParameter(layers=[{"name": "层", "type": "INNER_PRODUCT", "blobs": [BLOB]}]),
        NetParameter(layers=[{"layer": {"name": "层", "type": "innerproduct", "blobs": [BLOB]}}]),
    ],
    ids=["current", "v1", "v0"],
)
def test_every_vintage(saved, net):
    (layer,) = read_weights(saved(net))
    (blob,) = layer.blobs
    assert (layer.name, layer.type, blob.legacy) == ("层", "InnerProduct", False)
    np.testing.assert_array_equal(blob.array, VALUES, strict=True)
    assert blob.array.flags.writeable and blob.array.flags.aligned


def raw_blob(raw_type, dtype):
    raw = VALUES.astype(dtype).tobytes()
    return BlobProto(shape=SHAPE, raw_data_type=raw_type, raw_data=raw).SerializeToString()


ONLY_SHAPE = BlobProto(shape=SHAPE).SerializeToString()
ENCODINGS = {
    "double": (BlobProto(shape=SHAPE, double_data=FLAT, data=[9] * 6).SerializeToString(), "f8"),
    "raw half": (raw_blob("FLOAT16", "<f2"), "f4"),
    "raw float": (raw_blob("FLOAT", "<f4"), "f4"),
    "raw double": (raw_blob("DOUBLE", "<f8"), "f8"),
    "unpacked": (unpacked(b"\x2d", "<f", FLAT) + unpacked(b"\x35", "<f", FLAT) + ONLY_SHAPE, "f4"),
    "unpacked last": (ONLY_SHAPE + unpacked(b"\x41", "<d", FLAT), "f8"),
    "unpacked shape": (
        b"\x3a\x04\x08\x02\x08\x03" + BlobProto(data=FLAT).SerializeToString(),
        "f4",
    ),
    "in parts": (
        BlobProto(data=FLAT[:5]).SerializeToString()
        + unpacked(b"\x2d", "<f", FLAT[5:])
        + ONLY_SHAPE,
        "f4",
    ),
}


@pytest.mark.parametrize(("blob", "dtype"), ENCODINGS.values(), ids=ENCODINGS)
def test_every_encoding_of_values(saved, blob, dtype):
    (layer,) = read_weights(saved(net_with(blob)))
    np.testing.assert_array_equal(layer.blobs[0].array, VALUES.astype(dtype), strict=True)


def test_field_numbers_that_forks_reuse_are_skipped(saved):
    varint_at_145, junk_at_147 = b"\x88\x09\x01", b"\x9a\x09\x02\xff\xff"
    path = saved(net_with(BLOB.SerializeToString(), varint_at_145 + junk_at_147))
    np.testing.assert_array_equal(read_weights(path)[0].blobs[0].array, VALUES)


def test_legacy_shapes_are_padded_on_the_left(saved):
    blob = BlobProto(num=1, channels=1, height=2, width=3, data=FLAT)
    stored = read_weights(saved(net_with(blob.SerializeToString())))[0].blobs[0]
    assert all(stored.fits(shape) for shape in [(2, 3), (1, 2, 3), (1, 1, 2, 3)])
    assert not any(stored.fits(shape) for shape in [(6,), (3, 2), (2, 3, 1), (1, 1, 1, 2, 3)])
    assert StoredBlob(VALUES, legacy=False).fits([2, 3])
    assert not StoredBlob(VALUES, legacy=False).fits((1, 2, 3))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (NET.SerializeToString()[:-5], "truncated or damaged: at least 5 bytes"),
        (bytes(100), "damaged"),
        (b"\n<!DOCTYPE html>\n<html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b'name: "net"\nlayer { name: "a" }\n', "is text. Are the arguments swapped"),
        (b"# a net\nlayer {}", "is text. Are the arguments swapped"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (SolverState(iter=5, learned_net="w"), "solverstate"),
        (NetParameter(name="\x01"), "without any layers"),
        (net_with(ONLY_SHAPE), r'blob 0 of layer "a".*\(2, 3\).*6 values.*has 0'),
        (net_with(raw_blob("INT", "<i4")), "not floating point"),
    ],
)
def test_a_bad_file_is_named(saved, content, message):
    path = saved(content)
    with pytest.raises(FormatError, match=message) as caught:
        read_weights(path)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize("dim", [[1 << 20, 1 << 20], [0, 1 << 62], [-1], [1] * 33])
def test_shapes_are_limited(saved, dim):
    with pytest.raises(LimitError):
        read_weights(saved(net_with(BlobProto(shape={"dim": dim}).SerializeToString())))


def test_the_library_reads_what_is_written(tmp_path):
    net = NetParameter(name="n", layer=[{"name": "a", "blobs": [BLOB]}, {"name": "b"}])
    arrays = [VALUES.T.astype(np.float64), np.array(2.0), np.zeros((0, 2)), np.ones(5000)]
    write_caffemodel(tmp_path / "w", net, [arrays, []], [[-array for array in arrays], []])
    written = NetParameter.FromString((tmp_path / "w").read_bytes())
    assert [written.name, *(layer.name for layer in written.layer)] == ["n", "a", "b"]
    stored = read_weights(tmp_path / "w")[0].blobs
    for array, blob, again in zip(arrays, written.layer[0].blobs, stored, strict=True):
        assert tuple(blob.shape.dim) == array.shape == again.array.shape
        assert list(blob.data) == array.ravel().tolist() == again.array.ravel().tolist()
        assert list(blob.diff) == (-array).ravel().tolist()


def test_too_large_a_caffemodel_leaves_the_old_file(saved, monkeypatch):
    path = saved(b"old")
    monkeypatch.setattr(limits, "BINARY_FILE_BYTES", 100)
    with pytest.raises(LimitError, match="as HDF5"):
        write_caffemodel(path, NET, [[np.zeros(100)]])
    assert path.read_bytes() == b"old"


@pytest.mark.opencv4
def test_opencv_runs_what_is_written(tmp_path):
    import cv2

    deploy = tmp_path / "deploy.prototxt"
    deploy.write_text("""input: "x" input_shape { dim: [1, 3] }
        layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y"
                inner_product_param { num_output: 2 bias_term: false } }""")
    net = prototxt.read_net(deploy).param
    for field in net.layer[1].DESCRIPTOR.fields:  # no field of ours may upset its schema
        if field.name.endswith("_param") and field.name != "clip_param":
            getattr(net.layer[1], field.name).SetInParent()
    write_caffemodel(tmp_path / "w", net, [[], [VALUES]])
    peer = cv2.dnn.readNetFromCaffe(str(deploy), str(tmp_path / "w"))
    peer.setInput(np.float32([[1, 2, 3]]))
    np.testing.assert_allclose(peer.forward(), [VALUES @ [1, 2, 3]])


def test_arrays_and_blobs():
    blob = caffemodel.array_to_blob(VALUES, diff=2 * VALUES)
    assert blob == BlobProto(shape=SHAPE, data=FLAT, diff=[2 * value for value in FLAT])
    np.testing.assert_array_equal(caffemodel.blob_to_array(blob), VALUES)
    np.testing.assert_array_equal(caffemodel.blob_to_array(blob, diff=True), 2 * VALUES)
    with pytest.raises(FormatError, match="its diff has 0"):
        caffemodel.blob_to_array(BLOB, diff=True)


def test_mean_files(saved):
    mean = caffemodel.read_mean(saved(BlobProto(num=1, channels=1, height=2, width=3, data=FLAT)))
    np.testing.assert_array_equal(mean, VALUES[None, None], strict=True)
    with pytest.raises(FormatError, match="such as a caffemodel"):
        caffemodel.read_mean(saved(NET))


def test_other_binary_messages(saved):
    state = SolverState(iter=3, history=[BLOB])
    assert caffemodel.read_binary(saved(state), SolverState) == state
    with pytest.raises(FormatError, match="truncated"):
        caffemodel.read_binary(saved(state.SerializeToString()[:-1]), SolverState)
    with pytest.raises(FormatError, match="another kind"):
        caffemodel.read_binary(saved(NET), SolverState)

import numpy as np
import pytest

from caffe_py.errors import FormatError, LimitError
from caffe_py.formats.caffemodel import read_weights
from caffe_py.formats.hdf5 import write_hdf5_weights
from caffe_py.formats.weights import LayerWeights, StoredBlob

h5py = pytest.importorskip("h5py")

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


def layer(name, count=1, indices=None):
    return LayerWeights(name, "", [StoredBlob(VALUES + i) for i in range(count)], indices)


def test_caffes_layout_is_written_and_read_whatever_the_suffix(tmp_path):
    path = tmp_path / "权重.caffemodel"
    layers = [layer("conv", 12), layer("conv/层"), layer("shares", 1, [1]), layer("relu", 0)]
    write_hdf5_weights(path, layers, diffs=[layer("conv")])
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["/data/conv/11"], VALUES + 11)
        np.testing.assert_array_equal(file["/diff/conv/0"], VALUES)
        assert list(file["/data/shares"]) == ["1"]
    read = {weights.name: weights for weights in read_weights(path)}
    indices = {name: weights.indices for name, weights in read.items()}
    assert indices == {"conv": list(range(12)), "conv/层": [0], "shares": [1]}
    for index, blob in enumerate(read["conv"].blobs):
        np.testing.assert_array_equal(blob.array, VALUES + index, strict=True)


@pytest.mark.parametrize("names", [["a", "a"], ["a", "a/0"], ["/a"], [""], ["a/./b"], ["a\0"]])
def test_names_that_would_not_read_back_are_refused(tmp_path, names):
    with pytest.raises(FormatError, match="Rename the layer"):
        write_hdf5_weights(tmp_path / "w.h5", [layer(name) for name in names])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("data", {"data": VALUES}, FormatError, "no group /data"),
        ("data/a/kernel", {"data": VALUES}, FormatError, "/data/a/kernel"),
        ("data/a/0", {"data": "text"}, FormatError, "should hold numbers"),
        ("data/a/0", {"shape": [2], "dtype": "f", "external": "x"}, FormatError, "another file"),
        ("data/a/0", {"shape": [1 << 32], "dtype": "f"}, LimitError, "limit"),
        ("data/a/0", {"shape": [1 << 50], "dtype": "f"}, LimitError, "limit"),
    ],
)
def test_other_hdf5_files_are_refused(tmp_path, name, options, error, message):
    with h5py.File(tmp_path / "w.h5", "w") as file:
        file.create_dataset(name, **options)
    with pytest.raises(error, match=message):
        read_weights(tmp_path / "w.h5")


def test_a_truncated_file(tmp_path):
    path = tmp_path / "w.h5"
    write_hdf5_weights(path, [layer("a")])
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(FormatError, match="truncated"):
        read_weights(path)

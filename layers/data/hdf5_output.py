"""HDF5Output."""

from pathlib import Path
from typing import Any

from caffe_py.errors import FormatError, ModelError, ShapeError
from caffe_py.layer import Blobs, Layer, exactly
from caffe_py.registry import register
from caffe_py.runtime import files
from caffe_py.runtime.device import Array
from caffe_py.runtime.extras import require


@register("HDF5Output")
class HDF5Output(Layer):
    """Saves its bottoms, with four axes each, as the datasets "data" and "label".

    The first pass replaces the file, and later ones add their rows to it.
    """

    bottom_count = exactly(2)
    top_count = exactly(0)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        if not (name := self.layer_param.hdf5_output_param.file_name):
            raise ModelError("hdf5_output_param needs a file_name.")
        self._path, self._begun = Path(name).absolute(), False

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        if bottom[0].num != bottom[1].num:
            raise ShapeError(f"{bottom[0].shape} and {bottom[1].shape} differ in batch size.")

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        h5py, path = require("h5py", "HDF5Output"), self._path
        arrays = {
            name: blob.host_array().reshape(blob.nchw)
            for name, blob in zip(("data", "label"), bottom, strict=True)
        }
        if self._begun:
            try:
                with h5py.File(path, "r+") as file:
                    _append(file, arrays)
            except (OSError, KeyError) as error:
                raise FormatError(f"Cannot add to {path}: {error}") from error
            return
        if path.is_file() and path.stat().st_size and not h5py.is_hdf5(path):
            raise FormatError(f"{path} exists and is not an HDF5 file. Choose another file_name.")
        with files.replacing(path) as partial, h5py.File(partial, "w") as file:
            for name, array in arrays.items():
                file.create_dataset(name, data=array, maxshape=(None, *array.shape[1:]))
        self._begun = True

    def allows_force_backward(self, bottom_index: int) -> bool:
        return False


def _append(file: Any, arrays: dict[str, Array]) -> None:
    for name, array in arrays.items():
        if file[name].shape[1:] != array.shape[1:]:
            raise ShapeError(
                f'Rows of "{name}" were {file[name].shape[1:]}, not {array.shape[1:]}.'
            )
    for name, array in arrays.items():
        rows = len(file[name])
        file[name].resize(rows + len(array), axis=0)
        file[name][rows:] = array

"""What several families of layers have in common."""

import math
from collections.abc import Callable, Iterable, Sequence

from caffe_py import limits
from caffe_py.blob import Blob
from caffe_py.errors import DataError, LimitError, ModelError, ShapeError
from caffe_py.layer import Blobs, Layer, exactly
from caffe_py.maths.channels import affine, blend
from caffe_py.plan import ops
from caffe_py.proto.caffe_pb2 import ConvolutionParameter, PoolingParameter
from caffe_py.runtime.chunks import copy
from caffe_py.runtime.device import Array, Shape, array_module


class ShapePreserving(Layer):
    """One bottom, and a top of its shape that may be the same blob."""

    bottom_count = top_count = exactly(1)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        top[0].reshape(*bottom[0].shape)


def fit(top: Blobs, op: ops.Op, bottom: Blobs) -> None:
    """Give the tops their shapes by the operator's rule."""
    for blob, shape in zip(top, op.shapes(*[blob.shape for blob in bottom]), strict=True):
        blob.reshape(*shape)


class Operation(Layer):
    """A layer that is the operator `op`. By default it has one bottom, and another blob as top."""

    bottom_count = top_count = exactly(1)
    works_in_place = False
    op: ops.Op

    def __init_subclass__(cls) -> None:
        if Operation in cls.__bases__:  # one that derives from such a layer may compute otherwise
            cls.describe = Operation.describe  # type: ignore[method-assign]
        super().__init_subclass__()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        fit(top, self.op, bottom)

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        return self.op


class KeptInput:
    """A layer's input as `forward` saw it. It is copied only if the layer overwrites it."""

    def __init__(self) -> None:
        self._copy: Blob | None = None

    def keep(self, bottom: Blob, top: Blob) -> None:
        if bottom is top:
            self._copy = self._copy or Blob(dtype=bottom.dtype)
            self._copy.reshape(*bottom.shape)
            copy(self._copy.writable_array().ravel(), bottom.array.ravel())

    def of(self, bottom: Blob, top: Blob | None = None) -> Array:
        """Give `top` if an input that it overwrote will not do."""
        if self._copy is None:
            if bottom is top:
                raise ModelError("Run forward first.")
            return bottom.array
        self._copy.reshape(*bottom.shape)
        return self._copy.array


def pass_back(
    factors: Sequence[Array], dy: Array, x: Callable[[], Array], center: Array, dx: Array
) -> None:
    """Apply a `ChannelMap`'s derivative."""
    if len(factors) > 1:
        blend(dy, factors[0], x(), center, factors[1], factors[2], dx)
    else:
        zeros = array_module(dy).zeros_like(factors[0])
        affine(dy, zeros, factors[0], zeros, dx)


def require_parameters(blobs: Blobs, op: ops.Linear) -> None:
    """A script may have resized them, and kernels check no bounds."""
    for blob, shape in zip(blobs, (op.weights.shape, (op.outputs,)), strict=False):
        if blob.count != math.prod(shape):
            raise ShapeError(
                f"A parameter has been reshaped to {blob.shape}, but the layer needs {shape}. "
                "To change a layer's size, edit the prototxt."
            )


def require_channels(blob: Blob, channels: int) -> None:
    if blob.shape[1:2] != (channels,):
        raise ShapeError(f"Expected {channels} channels, but found the shape {blob.shape}.")


def per_axis(
    param: ConvolutionParameter | PoolingParameter, field: str, rank: int, default: int
) -> Shape:
    """A window setting, given once for all axes, once for each, or as `_h` and `_w`."""
    stated = {descriptor.name: value for descriptor, value in param.ListFields()}
    given = stated.get(field, ())
    values = (given,) if isinstance(given, int) else tuple(given)
    pair = [f"{field.removesuffix('_size')}_{axis}" for axis in "hw"]
    if halves := stated.keys() & pair:
        if values or (len(halves) == 1 and field != "pad"):
            raise ModelError(f"Give either {field}, or both {pair[0]} and {pair[1]}.")
        if rank != 2:
            raise ModelError(f"{pair[0]} and {pair[1]} are for 2-D input. Give {field}.")
        return tuple(getattr(param, name) for name in pair)
    if len(values) not in (0, 1, rank):
        raise ModelError(f"Give {field} once, or once for each of the {rank} spatial axes.")
    return values if len(values) == rank else (values or (default,)) * rank


def require_window(settings: Iterable[Shape]) -> None:
    """Kernel sizes, strides, paddings and dilations."""
    if (largest := max(max(sides, default=0) for sides in settings)) > limits.WINDOW_SIDE:
        raise LimitError(
            f"Its window has a setting of {largest:,}; the limit is {limits.WINDOW_SIDE:,}."
        )


def as_indices(values: Array, count: int, what: str) -> Array:
    """`values` cut to integers, as Caffe does, each of which must be in [0, count)."""
    usable = (values > -1) & (values < count)
    if not usable.all():
        found = float(values[~usable][0])
        raise DataError(f"Expected each {what} to be from 0 to {count - 1}, but found {found:g}.")
    return values.astype("int64")


def share(top: Blob, bottom: Blob) -> None:
    """Make `top` another view of `bottom`'s values and gradients."""
    top.share_data(bottom)
    top.share_diff(bottom)

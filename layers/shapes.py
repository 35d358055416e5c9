"""Layers that give the same values another shape. The top shares the bottom's storage."""

from caffe_py.errors import ModelError, ShapeError
from caffe_py.layer import Blobs
from caffe_py.plan import ops
from caffe_py.registry import register

from .support import Operation, fit, share


@register("Flatten")
class Flatten(Operation):
    """Merges the axes from `axis` to `end_axis`, inclusive."""

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        param, shape = self.layer_param.flatten_param, bottom[0].shape
        start, end = bottom[0].axis(param.axis), bottom[0].axis(param.end_axis) + 1
        if start > end:
            raise ShapeError(f"axis {param.axis} is past end_axis {param.end_axis} in {shape}.")
        self.op = ops.Reshape((-1,), start, end)
        fit(top, self.op, bottom)
        share(top[0], bottom[0])

    def training_form(self, bottom: Blobs) -> ops.Op:
        return self.op


@register("Reshape")
class Reshape(Operation):
    """Replaces `num_axes` axes from `axis` on by `shape`, where 0 copies and -1 is inferred."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.dims = list(self.layer_param.reshape_param.shape.dim)
        if self.dims.count(-1) > 1 or min(self.dims, default=0) < -1:
            raise ModelError(f"The shape {self.dims} may have one -1, and no other negative size.")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        param, old = self.layer_param.reshape_param, bottom[0].shape
        start = param.axis if param.axis >= 0 else len(old) + param.axis + 1
        end = len(old) if param.num_axes == -1 else start + param.num_axes
        if not 0 <= start <= end <= len(old):
            raise ShapeError(f"axis {param.axis} and num_axes {param.num_axes} do not fit {old}.")
        self.op = ops.Reshape(tuple(self.dims), start, end)
        fit(top, self.op, bottom)
        share(top[0], bottom[0])

"""Reordering axes."""

from collections.abc import Sequence

from caffe_py.errors import ModelError
from caffe_py.layer import Blobs, Layer, exactly
from caffe_py.plan import ops
from caffe_py.registry import register
from caffe_py.runtime.chunks import copy
from caffe_py.runtime.pixels import has_channels_last

from ..support import fit


@register("Permute")
class Permute(Layer):
    """A transpose. The axes that `order` leaves out follow in ascending order."""

    bottom_count = top_count = exactly(1)
    works_in_place = False

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        listed, axes = list(self.layer_param.permute_param.order), range(bottom[0].ndim)
        if len(set(listed)) < len(listed) or not set(listed) <= set(axes):
            raise ModelError(
                f"order is {listed}, but must name axes of the shape {bottom[0].shape}, "
                "each at most once."
            )
        self.order = (*listed, *(axis for axis in axes if axis not in listed))
        self.is_identity = self.order == tuple(axes)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        fit(top, ops.Transpose(self.order), bottom)
        if self.is_identity:
            top[0].share_data(bottom[0])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if not self.is_identity:
            copy(top[0].writable_array(), bottom[0].strided_array.transpose(self.order))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dx = bottom[0].new_grad(has_channels_last(bottom[0].strided_array))
            copy(dx.transpose(self.order), top[0].grad)

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        return ops.Identity() if self.is_identity else ops.Transpose(self.order)

    def training_form(self, bottom: Blobs) -> ops.Op | None:
        return None if self.is_identity else ops.Transpose(self.order)

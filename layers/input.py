"""Layers that bring values into a net, or branch them."""

from collections.abc import Sequence

from caffe_py.errors import ModelError
from caffe_py.layer import Blobs, Layer, at_least, exactly
from caffe_py.plan import ops
from caffe_py.registry import register
from caffe_py.runtime.chunks import add_up
from caffe_py.runtime.pixels import has_channels_last


@register("Input")
class Input(Layer):
    """Tops that the user fills. The file gives one shape for all, one for each, or none."""

    role = "input"
    bottom_count = exactly(0)
    top_count = at_least(1)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        shapes = list(self.layer_param.input_param.shape)
        if len(shapes) not in (0, 1, len(top)):
            raise ModelError(f"Give one shape, or one for each of the {len(top)} tops.")
        for blob, shape in zip(top, shapes * len(top), strict=False):
            blob.reshape(*shape.dim)


@register("Split")
class Split(Layer):
    """Each top shares the bottom's values; backward sums their gradients."""

    role = "split"
    bottom_count = exactly(1)
    top_count = at_least(1)
    works_in_place = False

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        for branch in top:
            branch.reshape(*bottom[0].shape)
            branch.share_data(bottom[0])

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0] and len(top) == 1:
            bottom[0].grad = top[0].grad
        elif propagate_down[0]:
            gradients = [branch.strided_grad for branch in top]
            total = bottom[0].new_grad(any(map(has_channels_last, gradients)))
            add_up(gradients, total)

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        return ops.Identity(copies=len(top))

    def training_form(self, bottom: Blobs) -> ops.Op:
        return ops.Identity(copies=len(self.layer_param.top))

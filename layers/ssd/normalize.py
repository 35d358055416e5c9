"""ParseNet's L2 normalisation with a learned scale."""

from collections.abc import Sequence

from caffe_py.blob import Blob
from caffe_py.device import Array
from caffe_py.errors import ShapeError
from caffe_py.layer import Blobs, Layer, exactly
from caffe_py.plan import ops
from caffe_py.registry import register


@register("Normalize")
class Normalize(Layer):
    """y = scale·x / sqrt(Σx² + eps) on (N, C, ...), summed over a sample or a pixel's channels."""

    bottom_count = top_count = exactly(1)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.param = param = self.layer_param.norm_param
        self.summed = (1, 2) if param.across_spatial else (1,)
        channels = bottom[0].around(1)[1]
        filler = param.scale_filler if param.HasField("scale_filler") else None
        self.add_parameter(() if param.channel_shared else (channels,), filler, default=1)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        channels, scales = bottom[0].around(1)[1], self.blobs[0].count
        if not self.param.channel_shared and channels != scales:
            raise ShapeError(f"Expected {scales} channels, but found the shape {bottom[0].shape}.")
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = bottom[0].array.reshape(bottom[0].around(1))
        self._norm = self.xp.sqrt((x * x).sum(self.summed, keepdims=True) + self.param.eps)
        self._unit = x / self._norm
        y = top[0].writable_array().reshape(x.shape)
        self.xp.multiply(self._unit, _per_channel(self.blobs[0]), out=y)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        scale, dy = self.blobs[0], top[0].grad.reshape(self._unit.shape)
        products = dy * self._unit
        if self.param_propagate_down[0]:
            scale.grad += products.sum(None if self.param.channel_shared else (0, 2))
        if propagate_down[0]:
            # Caffe scales after the projection, which is the derivative only if the scales are
            # equal. Training recipes were tuned on it.
            projected = dy - self._unit * products.sum(self.summed, keepdims=True)
            bottom[0].grad = (projected / self._norm * _per_channel(scale)).reshape(top[0].shape)

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        scale = self.blobs[0].host_array()
        return ops.Normalize(
            scale.item() if self.param.channel_shared else scale,
            self.param.eps,
            self.param.across_spatial,
        )


def _per_channel(scale: Blob) -> Array:
    return scale.array.reshape(-1, 1)

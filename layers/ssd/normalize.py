"""ParseNet's L2 normalisation with a learned scale."""

from collections.abc import Sequence

from caffe_py.backends.cpu.kernels.channels import sums
from caffe_py.blob import Blob
from caffe_py.errors import ShapeError
from caffe_py.layer import Blobs, Layer, exactly
from caffe_py.plan import ops
from caffe_py.registry import register
from caffe_py.runtime.chunks import in_chunks
from caffe_py.runtime.device import Array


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
        xp, scale = self.xp, _per_channel(self.blobs[0])
        x = bottom[0].array.reshape(bottom[0].around(1))
        self._unit = xp.empty(x.shape, self.dtype)
        self._norm = xp.empty((len(x), 1, 1 if self.param.across_spatial else x.shape[2]), x.dtype)

        def normalize(x: Array, norm: Array, unit: Array, y: Array) -> None:
            squares = xp.square(x, out=unit).sum(self.summed, keepdims=True)
            xp.sqrt(squares + self.param.eps, out=norm)
            xp.multiply(xp.divide(x, norm, out=unit), scale, out=y)

        in_chunks(normalize, x, self._norm, self._unit, top[0].writable_array().reshape(x.shape))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        xp, scale, shape = self.xp, _per_channel(self.blobs[0]), self._unit.shape
        dy = top[0].grad.reshape(shape)
        if self.param_propagate_down[0]:
            _, gradient = sums(dy, self._unit, xp.zeros(shape[1], self.dtype))
            total = gradient.sum() if self.param.channel_shared else gradient
            self.blobs[0].writable_grad()[...] += total

        def project(dy: Array, norm: Array, unit: Array, dx: Array) -> None:
            # Caffe scales after the projection, which is the derivative only if the scales are
            # equal. Training recipes were tuned on it.
            along = dy * unit
            xp.multiply(unit, along.sum(self.summed, keepdims=True), out=along)
            xp.subtract(dy, along, out=dx)
            dx /= norm
            dx *= scale

        if propagate_down[0]:
            in_chunks(project, dy, self._norm, self._unit, bottom[0].writable_grad().reshape(shape))

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        scale = self.blobs[0].host_array()
        return ops.Normalize(
            scale.item() if self.param.channel_shared else scale,
            self.param.eps,
            self.param.across_spatial,
        )


def _per_channel(scale: Blob) -> Array:
    return scale.array.reshape(-1, 1)

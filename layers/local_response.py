"""Local response normalisation: each value is damped by the energy of its neighbours."""

from collections.abc import Sequence

from caffe_py.backends.cpu.kernels.local_response import local_response, local_response_backward
from caffe_py.backends.cpu.kernels.pooling import average_pool
from caffe_py.blob import Blob
from caffe_py.errors import ModelError
from caffe_py.layer import Blobs
from caffe_py.maths.window import Window
from caffe_py.plan import ops
from caffe_py.registry import register
from caffe_py.runtime.device import Array

from .support import KeptInput, ShapePreserving, require_image, require_window


@register("LRN")
class LRN(ShapePreserving):
    """y = x·(k + alpha·mean(x²))^-beta, over `local_size` channels or a square of that side."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.lrn_param
        if param.local_size % 2 == 0:
            raise ModelError(f"local_size must be odd, but is {param.local_size}.")
        require_window([(param.local_size,)])
        self.size, self.alpha, self.beta = param.local_size, param.alpha, param.beta
        self.across = param.norm_region == param.ACROSS_CHANNELS
        self.k = param.k if self.across else 1.0  # Caffe ignores k within a channel
        self._input, self._base = KeptInput(), Blob(dtype=self.dtype)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        require_image(bottom[0])
        self.view = bottom[0].around(1) if self.across else bottom[0].shape
        self._base.reshape(*self.view)
        super().reshape(bottom, top)

    def _mean_nearby(self, values: Array) -> Array:
        """Over the zero-padded square around each pixel. This is its own transpose."""
        window = Window((self.size,) * 2, (1, 1), (self.size // 2,) * 2, (1, 1))
        mean: Array = self.xp.empty_like(values)
        average_pool(values, window, self.xp.full(values.shape[2:], self.size**2, self.dtype), mean)
        return mean

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._input.keep(bottom[0], top[0])
        x, base = self._input.of(bottom[0]).reshape(self.view), self._base.writable_array()
        y = top[0].writable_array().reshape(self.view)
        if self.across:
            local_response(x, self.size, self.alpha, self.beta, self.k, base, y)
        else:
            base[...] = self.k + self.alpha * self._mean_nearby(x * x)
            self.xp.multiply(x, base**-self.beta, out=y)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if not propagate_down[0]:
            return
        x, base = self._input.of(bottom[0]).reshape(self.view), self._base.array
        dy, dx = top[0].grad.reshape(self.view), bottom[0].writable_grad().reshape(self.view)
        if self.across:
            local_response_backward(dy, x, base, self.size, self.alpha, self.beta, dx)
        else:
            direct = dy * base**-self.beta
            dx[...] = direct - 2 * self.alpha * self.beta * x * self._mean_nearby(direct * x / base)

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        return ops.LocalResponse(self.size, self.alpha, self.beta, self.k, self.across)

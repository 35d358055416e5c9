"""Local response normalisation: each value is damped by the energy of its neighbours."""

from collections.abc import Sequence

from caffe_py.blob import Blob
from caffe_py.errors import ModelError
from caffe_py.layer import Blobs
from caffe_py.maths.local_response import Response, local_response, local_response_backward
from caffe_py.plan import ops
from caffe_py.registry import register

from .support import KeptInput, ShapePreserving, require_window


@register("LRN")
class LRN(ShapePreserving):
    """y = x·(k + alpha·mean(x²))^-beta, over `local_size` channels or a square of that side."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        param = self.layer_param.lrn_param
        if param.local_size % 2 == 0:
            raise ModelError(f"local_size must be odd, but is {param.local_size}.")
        require_window([(param.local_size,)])
        across = param.norm_region == param.ACROSS_CHANNELS
        k = param.k if across else 1.0  # Caffe ignores k within a channel
        self.rule = Response(param.local_size, param.alpha, param.beta, k, across)
        self._input, self._base = KeptInput(), Blob((0,), self.dtype)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        ops.image(bottom[0].shape)
        super().reshape(bottom, top)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._input.keep(bottom[0], top[0])
        self._base.reshape(*bottom[0].shape)
        x, base = self._input.of(bottom[0]), self._base.writable_array()
        local_response(x, self.rule, base, top[0].writable_array())

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            if self._base.shape != bottom[0].shape:
                raise ModelError("Run forward first.")
            x, dx = self._input.of(bottom[0]), bottom[0].writable_grad()
            local_response_backward(
                top[0].grad.reshape(x.shape), x, self._base.array, self.rule, dx
            )

    def describe(self, bottom: Blobs, top: Blobs) -> ops.Op:
        return ops.LocalResponse(*self.rule)

"""The geometry of a sliding window, shared by convolution and pooling."""

from typing import NamedTuple

import numpy as np

from ..runtime.device import Shape

LOWEST = float(np.finfo(np.float32).min)
"""What a max pool gives for a window without a number in it."""


class Window(NamedTuple):
    """Each field has one entry per spatial axis. `pad` applies to both sides."""

    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape

    @property
    def extent(self) -> Shape:
        """How many input cells the dilated kernel spans."""
        return tuple(d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation, strict=True))

    def output_size(self, size: Shape, round_up: bool = False) -> Shape:
        """How many windows fit along each axis; with `round_up`, a last one may overhang."""
        return tuple(
            (n + 2 * pad - extent + (stride - 1) * round_up) // stride + 1
            for n, pad, extent, stride in zip(size, self.pad, self.extent, self.stride, strict=True)
        )

    def input_size(self, size: Shape) -> Shape:
        """The smallest input that gives `size` windows: a deconvolution's output."""
        return tuple(
            (n - 1) * stride + extent - 2 * pad
            for n, pad, extent, stride in zip(size, self.pad, self.extent, self.stride, strict=True)
        )

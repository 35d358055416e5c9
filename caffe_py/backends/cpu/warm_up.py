"""Fills the cache with kernels that most nets need, as a second process beside the first run."""

from . import contraction, depthwise, detection, elementwise, windows, winograd_repair
from .target import LANES

_WIDE = contraction.panel_width(1024)
_KERNELS = (  # slow ones first, and none that a net needs early
    (winograd_repair._repair, LANES),
    (contraction._KERNELS[False], 2 * LANES),
    (contraction._KERNELS[False], _WIDE),
    (detection._detect, LANES),
    (windows._KERNELS[windows.MAX], LANES),
    (elementwise._softmax, LANES),
    (contraction._contract_sparse, _WIDE),
    (depthwise._BY_STRIDE[1], LANES),
)

if __name__ == "__main__":
    for kernel, lanes in _KERNELS:
        kernel.address(lanes)

"""Windows that slide over each channel alone: depthwise convolution and pooling."""

from typing import NamedTuple

from ...maths.window import Window
from ...runtime.device import Shape
from ..buffers import Pointer, ceil_div
from ..epilogue import Epilogue
from ..views import WINDOW_METHODS, Axis, View, axes_of
from .filters import Filters
from .jobs import Module
from .program import QUAD, ProgramBuilder

WARP = 32
_UNROLLED_TAPS = 49
_FEW_WINDOWS = 1 << 14
"""A thread for each would leave most of a GPU idle."""


class Slide(NamedTuple):
    x: Pointer
    image_step: int
    down: Axis
    across: Axis
    pixels: int
    quads: int
    y: Pointer
    y_step: int
    weights: Pointer
    bias: Pointer
    epilogue: Epilogue = Epilogue()


MODULE = Module("windows", Slide)


def slide(
    builder: ProgramBuilder,
    x: View,
    window: Window,
    shape: Shape,
    method: str,
    filters: Filters | None = None,
) -> View:
    """The output, of `shape`. Only the method "weighted" has filters."""
    x, y, (height, width) = builder.with_channels_last(x), builder.image(shape), window.kernel
    pixels, quads = y.count // shape[1], ceil_div(shape[1], QUAD)
    down, across = axes_of(x, window, shape)
    job = Slide(x.at, x.strides[0], down, across, pixels, quads, y.at, y.strides[3], y.at, y.at)
    if filters:
        job = job._replace(weights=filters.weights, bias=filters.bias, epilogue=filters.epilogue)
    team = WARP if height * width >= WARP and pixels * quads <= _FEW_WINDOWS else 1
    if team > 1 or height * width > _UNROLLED_TAPS:
        height = width = 0
    constants = {
        "METHOD": WINDOW_METHODS.index(method),
        "TEAM": team,
        "HEIGHT": height,
        "WIDTH": width,
    }
    builder.add(MODULE.in_threads("slide", job, pixels * quads * team, **constants))
    return y

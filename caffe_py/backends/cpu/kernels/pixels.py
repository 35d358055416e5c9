"""Copies between layouts, and sums across them."""

import numpy as np

from ....runtime import pixels
from ....runtime.device import Array
from .. import calls, elementwise
from ..program import ProgramBuilder

_WORTH_A_PROGRAM = 20_000


@pixels.transfer.on("cpu")
def transfer(source: Array, target: Array) -> None:
    if source.size >= _WORTH_A_PROGRAM and source.dtype == target.dtype == np.float32:
        calls.run(ProgramBuilder.copy, source, target)
    else:
        pixels.transfer.body(source, target)


@pixels.add.on("cpu")
def add(a: Array, b: Array, out: Array) -> None:
    calls.run(elementwise.add_images, a, b, out)

"""Compiles the CUDA C beside this module on first use, and launches its kernels."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...runtime import device
from ...runtime.device import Array, Device

FOLDER = Path(__file__).parent
OPTIONS = ("--fmad=false",)
"""Without fused multiply-add, overlaps and sample positions round as they do on the CPU."""

BLOCK = 128
"""Threads in a block. A kernel that gives each job a whole block is launched for jobs * BLOCK."""

_MOST_BLOCKS = 1 << 20
_C_TYPES = {"float32": "float", "float64": "double"}


def source(family: str, real: DTypeLike) -> str:
    """All that NVRTC gets for `family`.cu, in which `Real` stands for `real`."""
    files = ((FOLDER / name).read_text("utf-8") for name in ("common.cuh", f"{family}.cu"))
    return "\n".join([f"typedef {_C_TYPES[np.dtype(real).name]} Real;", *files])


def launch(kernel: str, real: DTypeLike, threads: int, *arguments: Array | float) -> None:
    """Run `kernel`, as in "pooling.max_pool". An integer is an `Index`, and a float a `Real`.

    Arrays that the kernel writes must be contiguous.
    """
    if threads:
        gpu, dtype = device.current(), np.dtype(real)
        blocks = min(-(-threads // BLOCK), _MOST_BLOCKS)
        typed = tuple(_typed(argument, gpu, dtype) for argument in arguments)
        _function(gpu, kernel, dtype)((blocks,), (BLOCK,), typed)


def _typed(argument: Any, gpu: Device, real: np.dtype[Any]) -> Any:
    if isinstance(argument, int | np.integer | np.bool_):
        return np.int64(argument)
    if isinstance(argument, float | np.floating):
        return real.type(argument)
    return gpu.xp.ascontiguousarray(argument)


@functools.cache
def _function(gpu: Device, kernel: str, real: np.dtype[Any]) -> Any:
    family, name = kernel.split(".")
    return gpu.xp.RawModule(code=source(family, real), options=OPTIONS).get_function(name)

"""Where arrays live: on the host with NumPy, or on a GPU with CuPy."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_size_t
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import DeviceError, MissingExtraError
from .extras import require

Array: TypeAlias = NDArray[Any]  # CuPy's arrays are typed as NumPy's, whose interface they copy
Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Device:
    name: str
    xp: Any
    """The array module."""
    activate: Callable[[], object] = lambda: None
    """Points the calling thread at this device."""

    @cached_property
    def is_gpu(self) -> bool:
        return self.xp is not np

    def wait(self) -> None:
        """Until it has done all that it was given."""
        if self.is_gpu:
            self.xp.cuda.runtime.deviceSynchronize()


CPU = Device("cpu", np)
CPU_ONLY = "CAFFE_PY_CPU_ONLY"
"""The environment variable of `is_cpu_only`."""

_gpus: dict[int, Device] = {}
_gpu_index = 0
_current = CPU


def current() -> Device:
    return _current


def gpu(index: int) -> Device:
    """Open a GPU, or say what is missing."""
    if index not in _gpus:
        try:
            cupy = require("cupy", "Running on a GPU")
            count = cupy.cuda.runtime.getDeviceCount()
        except MissingExtraError as error:
            raise DeviceError(str(error)) from error
        except RuntimeError as error:
            raise DeviceError(f"CuPy finds no usable CUDA driver or device: {error}") from error
        if not 0 <= index < count:
            raise DeviceError(f"There is no GPU {index}: CuPy finds {count}.")
        _try_out(cupy, index)
        _gpus[index] = Device(f"gpu:{index}", cupy, cupy.cuda.Device(index).use)
    return _gpus[index]


def _try_out(cupy: Any, index: int) -> None:
    """CuPy loads NVRTC and cuBLAS on first use, which would be in the middle of some layer."""
    try:
        with cupy.cuda.Device(index):
            ones = cupy.ones((2, 2), np.float32)
            float((ones @ ones).sum())
    except Exception as error:  # CuPy's have no common base
        raise DeviceError(
            f"CuPy cannot compute on GPU {index}: {error}\nIf a CUDA library is missing, "
            'pip install "cupy-cuda12x[ctk]" (or cupy-cuda13x) brings them all.'
        ) from error


def select(device: Device) -> None:
    """Run all nets of this process on `device` from now on."""
    global _current
    device.activate()
    _current = device


@contextmanager
def using(device: Device) -> Iterator[None]:
    before = current()
    select(device)
    try:
        yield
    finally:
        select(before)


def set_mode_cpu() -> None:
    select(CPU)


def is_cpu_only() -> bool:
    """Whether the user has asked that what was written for Caffe's GPU mode runs on the CPU."""
    return os.environ.get(CPU_ONLY, "") not in ("", "0")


def set_mode_gpu() -> None:
    select(_scripts_gpu(_gpu_index))


def set_device(index: int) -> None:
    """Choose the GPU that GPU mode uses."""
    global _gpu_index
    device, _gpu_index = _scripts_gpu(index), index
    if current().is_gpu:
        select(device)


def _scripts_gpu(index: int) -> Device:
    try:
        return CPU if is_cpu_only() else gpu(index)
    except DeviceError as error:
        hint = f"To run this script on the CPU as it is, set {CPU_ONLY}=1 in the environment."
        raise DeviceError(f"{error}\n{hint}") from error


def array_module(array: Array) -> Any:
    """NumPy or CuPy, whichever `array` belongs to."""
    return np if isinstance(array, np.ndarray | np.generic) else current().xp


def address_of(array: Any) -> int:
    """Of an array's first value, in the memory of its device."""
    if not isinstance(array, np.ndarray):
        return int(array.data.ptr)
    # NumPy's ABI has it right after the object's header. `array.ctypes` takes ten times as long.
    return c_size_t.from_address(id(array) + object.__basicsize__).value


def to_host(array: Array) -> Array:
    host: Array = array if array_module(array) is np else current().xp.asnumpy(array)
    return host

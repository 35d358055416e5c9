"""A module to use in CuPy's place. test_stand_in.py holds its names and parameters to CuPy's."""

import contextlib
import types

import numpy as np

from .device_array import UFUNCS, DeviceArray, on_device, operand
from .emulator import RawModule

FUNCTIONS = {
    "arange": "start, stop=None, step=1, dtype=None",
    "argsort": "a, axis=-1, kind=None",
    "ascontiguousarray": "a, dtype=None",
    "bincount": "x, weights=None, minlength=None",
    "clip": "a, a_min, a_max, out=None",
    "concatenate stack": "tup, axis=0",
    "copyto": "dst, src, *, where=None",
    "einsum": "*operands",
    "empty ones zeros": "shape, dtype=float",
    "empty_like": "prototype, dtype=None",
    "eye": "N, M=None, k=0, dtype=float",
    "flatnonzero": "a",
    "full": "shape, fill_value, dtype=None",
    "full_like": "a, fill_value, dtype=None",
    "indices": "dimensions, dtype=int",
    "matmul": "*operands, out=None",
    "moveaxis": "a, source, destination",
    "ones_like zeros_like": "a, dtype=None",
    "pad": "array, pad_width",
    "split": "ary, indices_or_sections, axis=0",
    "take_along_axis": "a, indices, axis",
    "where": "condition, x, y",
}
CONSTANTS = "float32 float64 inf int32 int64"


def _dirty(allocate):
    """A GPU's memory pool hands out what was freed, so `empty` must not look like `zeros`."""

    def dirty(*args, **kwargs):
        array = allocate(*args, **kwargs)
        array.fill({"f": np.nan, "b": True}.get(array.dtype.kind, 0x3F3F3F3F))
        return array

    return dirty


def _argsort(a, axis=-1, kind=None):
    assert kind in (None, "stable")
    return np.argsort(a, axis, "stable")


def _add_at(a, indices, b):
    assert a.dtype in (np.int32, np.int64, np.float32, np.float64)
    np.add.at(a, indices, b)


def asarray(a, dtype=None):
    if isinstance(a, DeviceArray):
        return a.astype(dtype or a.dtype, copy=False)
    return DeviceArray(np.array(a, dtype))


def asnumpy(a):
    return np.array(operand(a), order="C")


def _default_rng(seed=None):
    generator = np.random.default_rng([seed, 1])  # not the numbers that the CPU draws
    return types.SimpleNamespace(random=lambda size, dtype: asarray(generator.random(size, dtype)))


class _Gpu(contextlib.nullcontext):
    def use(self):
        pass


_OWN = {"empty": _dirty(np.empty), "empty_like": _dirty(np.empty_like), "argsort": _argsort}

xp = types.ModuleType("stand_in")
vars(xp).update(
    {
        name: on_device(_OWN.get(name, getattr(np, name)), parameters)
        for names, parameters in FUNCTIONS.items()
        for name in names.split()
    },
    **UFUNCS,
    **{name: getattr(np, name) for name in CONSTANTS.split()},
    asarray=asarray,
    asnumpy=asnumpy,
    RawModule=RawModule,
    random=types.SimpleNamespace(default_rng=_default_rng),
    cuda=types.SimpleNamespace(
        Device=_Gpu,
        runtime=types.SimpleNamespace(
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda device: {"name": b"stand-in"},
            deviceSynchronize=lambda: None,
        ),
    ),
)
xp.add.at = on_device(_add_at, "a, indices, b")

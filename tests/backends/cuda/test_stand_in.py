"""The stand-in refuses what CuPy refuses, and offers nothing that CuPy lacks."""

import inspect
import re

import numpy as np
import pytest

from caffe_py.backends.cuda.launch import launch
from caffe_py.runtime import device

from .device_array import METHODS, UFUNCS, DeviceArray
from .stand_in import CONSTANTS, FUNCTIONS, xp


@pytest.mark.parametrize(
    "mistake",
    [
        "host + x",
        "x * host",
        "host.__iadd__(x)",
        "np.asarray(x)",
        "np.concatenate([x, x])",
        "xp.concatenate([x, host])",
        "xp.maximum(x, [1, 2, 3])",
        "xp.zeros_like(host)",
        "x.__setitem__(..., host)",
        "host.__setitem__(..., x)",
        "x[np.arange(2)]",
        "host[xp.arange(2)]",
        "x[: xp.arange(2)[1]]",
        "x.max(initial=0)",
        "xp.exp(x, where=x > 0)",
        "x.__setitem__(xp.asarray([0, 0, 1]), x)",
        "x.__setitem__(slice(1, 3), x[:2])",
    ],
)
def test_mistakes_are_refused(mistake):
    names = {"np": np, "xp": xp, "host": np.ones(3), "x": xp.asarray([1.0, 2, 3])}
    with pytest.raises((TypeError, ValueError, IndexError)):
        eval(mistake, names)


def test_kernel_arguments_are_checked(stand_in_gpu):
    x = xp.zeros(1, np.float32)
    with device.using(stand_in_gpu):
        for arguments in [(0.0, x, x, x), (1, xp.zeros(1), x, x), (1, x, x)]:
            with pytest.raises((TypeError, ValueError), match=r"takes|shorter"):
                launch("pooling.average_pool", np.float32, 1, *[1] * 10, *arguments)


def parameters_of(function):
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # compiled functions give theirs in the docstring
        listed = re.search(r"\((.*)\)", function.__doc__)[1]
        return [part.split("=")[0].split()[-1].strip("*") for part in listed.split(",")]


def test_cupy_has_it_all():
    cupy = pytest.importorskip("cupy", exc_type=ImportError)
    assert all(hasattr(cupy, name) for name in CONSTANTS.split())
    assert all(isinstance(getattr(cupy, name), cupy.ufunc) for name in UFUNCS)
    assert all(hasattr(cupy.ndarray, name) for name in dir(DeviceArray) if name[0] != "_")
    for ours, theirs, table in [(xp, cupy, FUNCTIONS), (DeviceArray, cupy.ndarray, METHODS)]:
        for name in " ".join(table).split():
            offered = inspect.signature(getattr(ours, name)).parameters.values()
            real = parameters_of(getattr(theirs, name))
            for place, parameter in enumerate(offered):
                if parameter.kind is parameter.KEYWORD_ONLY:
                    assert parameter.name in real, name
                elif parameter.kind is not parameter.VAR_POSITIONAL:
                    assert real[place] == parameter.name, name

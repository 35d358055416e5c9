"""Work that array code does badly, as functions of arrays that run on either device.

A module here holds the CPU form. The module of the same name in `backends.cuda` holds a function
of the same name and signature for the GPU.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

_P = ParamSpec("_P")
_R = TypeVar("_R")


def kernel(cpu_form: Callable[_P, _R]) -> Callable[_P, _R]:
    """Call the CUDA form instead whenever the first argument is not a NumPy array."""
    cuda_module = f"caffe_py.backends.cuda.{cpu_form.__module__.rpartition('.')[2]}"

    @functools.wraps(cpu_form)
    def dispatch(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if isinstance(args[0], np.ndarray):
            return cpu_form(*args, **kwargs)
        cuda_form: Callable[..., Any] = getattr(
            importlib.import_module(cuda_module), cpu_form.__name__
        )
        result: _R = cuda_form(*args, **kwargs)
        return result

    return dispatch

"""`cupy.RawModule` for the stand-in: the real CUDA source, compiled by g++ behind shim.h."""

import ctypes
import functools
import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from .device_array import DeviceArray

_SHIM = Path(__file__).with_name("shim.h").read_text()
_FLAGS = "-std=c++17 -O1 -ffp-contract=off -shared -fPIC -Wall -Werror"
_DTYPES = {"Index": "i8", "int": "i4", "bool": "?", "float": "f4", "double": "f8"}


class RawModule:
    def __init__(self, *, code, options=()):
        self._library, self._kernels = _compile(code)

    def get_function(self, name):
        return functools.partial(_launch, self._library, name, *self._kernels[name])


def find_kernels(code):
    """For each kernel's name, its parameters as (C type, is a pointer, name), and its body."""
    code = code.replace("\\\n", " ")
    macros = dict(re.findall(r"^#define (\w+) (.*)", code, re.MULTILINE))
    real = re.search(r"typedef (\w+) Real;", code)[1]
    kernels = {}
    for name, listed, body in re.findall(r"^KERNEL (\w+)\((.*?)\)(.*?)^}", code, re.M | re.S):
        listed = re.sub(r"\w+", lambda word: {**macros, "Real": real}.get(word[0], word[0]), listed)
        kernels[name] = re.findall(r"(\w+)(\*?) (\w+)\s*(?:,|$)", listed), body
    return kernels


@functools.cache
def _compile(code):
    kernels, text = find_kernels(code), _SHIM + code
    for name, (parameters, _) in kernels.items():
        values = (f"*({kind}{star}*)v[{i}]" for i, (kind, star, _) in enumerate(parameters))
        text += f'\nextern "C" void call_{name}(void** v) {{ {name}({", ".join(values)}); }}'
    flags = shlex.split(f"{_FLAGS} {os.environ.get('CXXFLAGS', '')}")
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/kernels.so"
        subprocess.run(["g++", *flags, "-xc++", "-", "-o", path], input=text.encode(), check=True)
        library = ctypes.CDLL(path)
    library.run_grid.restype = ctypes.c_bool
    return library, kernels


def _launch(library, name, parameters, body, grid, block, args):
    (blocks,), (threads,) = grid, block
    assert isinstance(args, tuple) and 0 < blocks < 2**31 and 0 < threads <= 1024
    values = [_value(name, *spec, arg) for spec, arg in zip(parameters, args, strict=True)]
    pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
    has_barriers = "__syncthreads" in body
    finished = library.run_grid(library[f"call_{name}"], pointers, blocks, threads, has_barriers)
    assert finished, f"the threads of {name} wait at different barriers"


def _value(kernel, kind, is_pointer, name, argument):
    """CuPy passes an argument's bytes as they are, so a wrong type would go unnoticed on a GPU."""
    expected = DeviceArray if is_pointer else np.generic
    if not isinstance(argument, expected) or argument.dtype != _DTYPES[kind]:
        raise TypeError(f"{kernel} takes {kind}{is_pointer} {name}, but got {argument!r}")
    if not is_pointer:
        return np.array(argument)
    assert argument.flags.c_contiguous, f"{name} of {kernel} is not contiguous"
    return np.array(argument._values.ctypes.data if argument.size else 0, np.uintp)

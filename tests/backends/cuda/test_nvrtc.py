"""NVIDIA's own compiler takes every kernel. It needs no GPU."""

import ctypes
import re
from importlib import metadata

import pytest

from caffe_py.backends.cuda import launch

from .emulator import find_kernels

FAMILIES = sorted(path.stem for path in launch.FOLDER.glob("*.cu"))


@pytest.fixture(scope="module")
def nvrtc():
    for package in ("nvidia-cuda-nvrtc-cu12", "nvidia-cuda-nvrtc"):
        for distribution in metadata.distributions(name=package):
            for file in distribution.files:
                if re.fullmatch(r"libnvrtc\.so\.\d+", file.name):
                    return ctypes.CDLL(str(file.locate()))
    pytest.skip("NVRTC is not installed: pip install nvidia-cuda-nvrtc-cu12")


def compile_source(nvrtc, source):
    """The compiler's log, and the PTX if there is any."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None)
    from_cupy = "-std=c++17", "-ftz=true", "--device-as-default-execution-space", "-arch=sm_90"
    options = [option.encode() for option in (*launch.OPTIONS, *from_cupy)]
    nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))

    def fetch(what):
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value + 1)
        nvrtc[f"nvrtcGet{what}"](program, text)
        return text.value.decode()

    return fetch("ProgramLog"), fetch("PTX")


@pytest.mark.parametrize("real", ["float32", "float64"])
@pytest.mark.parametrize("family", FAMILIES)
def test_compiles_without_a_warning(nvrtc, family, real):
    source = launch.source(family, real)
    log, ptx = compile_source(nvrtc, source)
    assert not log
    assert set(re.findall(r"\.entry (\w+)", ptx)) == set(find_kernels(source))
    assert not re.search(r"fma\.\S*f32|div\.(approx|full)", ptx), "float32 must round as on a CPU"


def test_a_mistake_is_reported(nvrtc):
    assert "undefined" in compile_source(nvrtc, "__global__ void f() { g(); }")[0]

"""The vector registers of the CPU that Numba compiles for."""

import platform

from llvmlite import binding
from numba import config


def _features() -> str:
    chosen: str | None = config.CPU_FEATURES
    return str(binding.get_host_cpu_features().flatten()) if chosen is None else chosen


_FEATURES = _features().split(",")

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
"""How many float32 values fit a register."""
REGISTERS = 16 if IS_X86 and LANES < 16 else 32
IS_ZEN_5 = LANES == 16 and (config.CPU_NAME or binding.get_host_cpu_name()) == "znver5"
HAS_BFLOAT16 = LANES == 16 and "+avx512bf16" in _FEATURES
"""Whether one instruction multiplies pairs of bfloat16."""

"""Bounds on input, far above real use. Anything past them is refused before memory is allocated."""

import re
from contextlib import suppress
from pathlib import Path

from .errors import LimitError

TEXT_FILE_BYTES = 64 << 20
BINARY_FILE_BYTES = (1 << 31) - 1  # protobuf's own limit
NESTING_DEPTH = 32
BLOB_AXES = 32  # as in Caffe
BLOB_ELEMENTS = (1 << 31) - 1  # as in Caffe
NET_BYTES = 256 << 30  # all of a net's blobs and parameters together
WINDOW_SIDE = 1 << 20  # of a kernel, a stride, a padding or a dilation
PRIORS_PER_CELL = 4096
ROI_SAMPLING_RATIO = 1024
SAMPLER_TRIALS = 1 << 20  # of all of a layer's batch samplers together

UNCHECKED_BYTES = 32 << 20
"""A smaller allocation is not worth asking the system about."""

_MEMINFO, _CGROUP = Path("/proc/meminfo"), Path("/sys/fs/cgroup")


def require_memory(size: int) -> None:
    """Call before allocating `size` bytes: Linux grants too much, and then kills the process."""
    if size > UNCHECKED_BYTES and size > (free := free_memory()):
        raise LimitError(
            f"It needs {size >> 20:,} MiB of memory, but {free >> 20:,} MiB are free. "
            "Use a smaller batch or input."
        )


def free_memory() -> int:
    """The bytes that the machine and the container have left, where the system tells."""
    free = NET_BYTES
    with suppress(OSError):
        counts = re.findall(r"(?:MemAvailable|SwapFree): +(\d+)", _MEMINFO.read_text())
        free = sum(map(int, counts)) << 10
    with suppress(OSError, ValueError):  # no limit is written as "max"
        used = re.findall(r"(?m)^(?:anon|shmem) (\d+)", (_CGROUP / "memory.stat").read_text())
        free = min(free, int((_CGROUP / "memory.max").read_text()) - sum(map(int, used)))
    return free

"""How every Numba function here is compiled: cached on disk, and free of the GIL."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.core import event

_F = TypeVar("_F", bound=Callable[..., Any])

OPTIONS = {"cache": True, "error_model": "numpy"}


def jit(function: _F) -> _F:
    """Compile on first call. Arithmetic stays IEEE: no reordering and no fused multiply-add."""
    compiled: _F = numba.njit(nogil=True, **OPTIONS)(function)
    return compiled


def jit_inline(function: _F) -> _F:
    """As `jit`, for a part of a loop that has to merge with its caller to use vectors."""
    compiled: _F = numba.njit(forceinline=True, **OPTIONS)(function)
    return compiled


def jit_sums(function: _F) -> _F:
    """As `jit`, but sums may be reordered and fused, which lets reductions use vectors."""
    compiled: _F = numba.njit(nogil=True, fastmath={"reassoc", "contract"}, **OPTIONS)(function)
    return compiled


class _Notice(event.Listener):  # type: ignore[misc]
    """Explains the wait, once, when a kernel is not in the cache."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["module"].startswith(("caffe_py", "caffe_layers")):
            self.given = True
            print("caffe-py: compiling kernels for this CPU; they are cached.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:run_pass", _Notice())

"""How every Numba function here is compiled: cached on disk, and free of the GIL."""

import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event
from numba.core.ccallback import CFunc

_F = TypeVar("_F", bound=Callable[..., Any])


def jit(function: _F) -> _F:
    """Compile on first call. Arithmetic stays IEEE: no reordering and no fused multiply-add."""
    return _jit(function)


def jit_inline(function: _F) -> _F:
    """As `jit`, for a part of a loop that has to merge with its caller to use vectors."""
    return _jit(function, forceinline=True)


def jit_sums(function: _F) -> _F:
    """As `jit`, but sums may be reordered and fused, which lets reductions use vectors."""
    return _jit(function, fastmath={"reassoc", "contract"})


def _jit(function: _F, **options: object) -> _F:
    decorate = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    compiled: _F = _cached(decorate(function))
    return compiled


def compile_procedure(function: Callable[..., None], *argument_types: Any) -> Any:
    """Compile now, to an object whose `address` other compiled code can call."""
    options = {"error_model": "numpy", "_nrt": False}
    procedure = _cached(CFunc(function, (argument_types, numba.void), {}, options))
    procedure.compile()
    return procedure


def _cached(compiled: Any) -> Any:
    try:
        compiled.enable_caching()
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return compiled
    # Numba notices changes to a function's own file only, but kernels inline code from others.
    index = compiled._cache._cache_file
    index._source_stamp = (index._source_stamp, _digest_of_kernels())
    return compiled


@functools.cache
def _digest_of_kernels() -> str:
    package = Path(__file__).parents[1]
    sources = sorted([*package.glob("cpu/*.py"), *package.glob("kernels/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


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

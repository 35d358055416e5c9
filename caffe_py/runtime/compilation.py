"""How every Numba function here is compiled: cached on disk, and free of the GIL.

No other file uses `numba.core`, or Numba's private attributes and options.
"""

import atexit
import functools
import gc
import hashlib
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import numba
from numba.core import cgutils, event
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from .threads import get_num_threads

_F = TypeVar("_F", bound=Callable[..., Any])

BARE = {"error_model": "numpy", "_nrt": False}
"""The options of code that works on raw pointers, and so needs no reference counts."""


class _PartLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Code that only its callers optimise and turn into machine code."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _PartCompiler(Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, library: Any, *others: Any) -> None:
        super().__init__(typing, target, _PartLibrary(target.codegen(), "part"), *others)


_PART = {"error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": _PartCompiler}
BARE_PART = {**_PART, **BARE, "forceinline": True}
"""The options of a piece of bare code, which is merged into each kernel that calls it."""

alloca_once, unpack_tuple = cgutils.alloca_once, cgutils.unpack_tuple
get_or_insert_function = cgutils.get_or_insert_function


def jit(function: _F) -> _F:
    """Compile on first call. Arithmetic stays IEEE: no reordering and no fused multiply-add."""
    return _jit(function)


def jit_part(function: _F, **options: object) -> _F:
    """As `jit`, for a function that only compiled code calls."""
    compiled: _F = register_jitable(**_PART, **options)(function)
    return compiled


def jit_inline(function: _F) -> _F:
    """As `jit_part`, for a part of a loop that has to merge with its caller to use vectors."""
    return jit_part(function, forceinline=True)


def jit_sums(function: _F) -> _F:
    """As `jit`, but sums may be reordered and fused, which lets reductions use vectors."""
    return _jit(function, fastmath={"reassoc", "contract"})


def _jit(function: _F, **options: object) -> _F:
    with global_compiler_lock:  # see _Enabler
        decorate = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
        compiled: _F = _cached(decorate(function), function)
    return compiled


def compile_procedure(function: Callable[..., None], *argument_types: Any) -> Any:
    """Compile now, to an object whose `address` other compiled code can call."""
    procedure = _cached(CFunc(function, (argument_types, numba.void), {}, dict(BARE)), function)
    procedure.compile()
    return procedure


@functools.cache
def compile_alongside(module: str) -> None:
    """Run `module` in a second process, if this is the first to use the cache and has a CPU spare.

    Nothing waits for it: a kernel that it has not finished in time is compiled here as well.
    """
    if get_num_threads() == 1 or getattr(sys, "frozen", False) or not sys.executable:
        return
    with suppress(OSError, RuntimeError):  # somebody has begun, or there is no cache
        folder = Path(_Cache(compile_procedure).cache_path)
        (folder / f"begun-{_digest_of_kernels()[:16]}").touch(exist_ok=False)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        silence = subprocess.DEVNULL
        command = [sys.executable, "-P", "-m", module]
        helper = subprocess.Popen(
            command, env=environment, stdin=silence, stdout=silence, stderr=silence
        )
        atexit.register(helper.wait)
        atexit.register(helper.terminate)  # runs first


def _cached(compiled: Any, function: Callable[..., Any]) -> Any:
    with suppress(RuntimeError):  # neither the package's folder nor the user's cache can be written
        compiled._cache = _Cache(function)
    return compiled


class _Cache(FunctionCache):  # type: ignore[misc]
    """What cannot be read is compiled anew, and what cannot be written is not kept."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba notices changes to a function's own file only, but kernels inline code from others.
        self._cache_file._source_stamp = (self._cache_file._source_stamp, _digest_of_kernels())

    def _index_key(self, signature: Any, codegen: Any) -> object:
        """Without Numba's pickle of the closure, which varies. Our names tell closures apart."""
        return signature, codegen.magic_tuple()

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling a damaged file can raise anything
            return self._forget()

    def save_overload(self, signature: Any, code: Any) -> None:
        try:
            super().save_overload(signature, code)
        except Exception:  # the index is written first, and may now name an older kernel's file
            self._forget()

    def _forget(self) -> None:
        with suppress(OSError):
            Path(self._cache_file._index_path).unlink()


def shared_sources() -> list[Path]:
    """The files whose code, constants or tuples' layouts are compiled into another's kernels."""
    package = Path(__file__).parents[1]
    layouts = (f"backends/{name}.py" for name in ("detection", "epilogue", "pointwise", "views"))
    patterns = *layouts, "backends/cpu/**/*.py", "maths/*.py", "training/augment/geometry.py"
    return sorted(path for pattern in patterns for path in package.glob(pattern))


@functools.cache
def _digest_of_kernels() -> str:
    sources = [*shared_sources(), Path(__file__)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class _Wait(event.Listener):  # type: ignore[misc]
    """Explains the wait for a kernel that is not in the cache. A terminal gets a running count.

    Meanwhile the garbage collector rests: it would take a fifth of the time, and find little.
    """

    _NOTICE = "caffe-py: compiling kernels for this CPU; they are cached."

    def __init__(self) -> None:
        self._count, self._ending = 0, ExitStack()
        self._is_compiling = False

    def on_start(self, started: Any) -> None:
        module = (started.data or {}).get("module", "")
        if self._is_compiling or not module.startswith(("caffe_py", "caffe_layers")):
            return
        self._count, self._is_compiling = self._count + 1, True
        if gc.isenabled():
            gc.disable()
            self._ending.callback(gc.enable)
        if sys.stderr and sys.stderr.isatty():
            line = f"{self._NOTICE} ({self._count})"
            print(line, end="\r", file=sys.stderr, flush=True)
            self._ending.callback(print, " " * len(line), end="\r", file=sys.stderr, flush=True)
        elif self._count == 1:
            print(self._NOTICE, file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        if self._is_compiling and not global_compiler_lock.is_locked():
            self._is_compiling = False
            self._ending.close()


class _Enabler(event.Listener):  # type: ignore[misc]
    """Kernels exist only compiled. NUMBA_DISABLE_JIT is left to the user's own functions."""

    depth = 0

    def on_start(self, started: Any) -> None:
        self.depth += 1
        numba.config.DISABLE_JIT = False

    def on_end(self, ended: Any) -> None:
        self.depth -= 1
        numba.config.DISABLE_JIT = self.depth == 0


_wait = _Wait()
event.register("numba:run_pass", _wait)
event.register("numba:compiler_lock", _wait)
if numba.config.DISABLE_JIT:
    event.register("numba:compiler_lock", _Enabler())

"""A kernel runs whatever state Numba's cache is in."""

import importlib
import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest

from caffe_py.runtime import compilation

KERNEL = """
from caffe_py.runtime.compilation import jit
from caffe_py.backends.cpu.simd import total, zeros

@jit
def kernel(x):
    return total(zeros(4) + x)
"""
FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "mine.py").write_text(KERNEL)

    def run(before="", expected=8, **environment):
        environment |= {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
        script = f"{before}\nimport mine\nassert mine.kernel(2.0) == {expected}"
        command = [sys.executable, "-c", script]
        subprocess.run(command, cwd=tmp_path, env=os.environ | environment, check=True)

    return run


def test_empty_files_are_written_anew(run, tmp_path):
    run()
    for pattern in ("*.nbc", "*.nbi"):
        (path,) = tmp_path.rglob(pattern)
        path.write_bytes(b"")
        run()
        assert path.stat().st_size


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on files' sizes")
def test_a_full_disk_neither_stops_a_kernel_nor_revives_an_old_one(run, tmp_path):
    run()
    (tmp_path / "mine.py").write_text(KERNEL.replace("+ x", "+ 3 * x"))
    run(FULL_DISK, expected=24)
    run(expected=24)


def test_the_garbage_collector_is_left_as_it_was(run):
    script = "import gc, numpy, caffe_py.maths.channels as c; c.moments(numpy.ones((1, 1, 2)))"
    run(f"{script}; assert gc.isenabled()")


def test_disabling_numba_leaves_our_kernels_compiled(run):
    users = """
import numba, numpy, caffe_py.maths.channels, caffe_py.backends.cpu.scheduler
assert caffe_py.maths.channels.moments(numpy.ones((1, 1, 2)))[0] == 1
assert numba.njit(own := lambda: 0) is own"""
    run(users, NUMBA_DISABLE_JIT="1")


@pytest.mark.parametrize(("threads", "helpers"), [(1, 0), (2, 1)])
def test_only_the_first_run_starts_a_second_process(run, tmp_path, threads, helpers):
    (tmp_path / "helper.py").write_text("print(file=open('started', 'a'))")
    script = f"""
import atexit, sys, caffe_py
from caffe_py.runtime.compilation import compile_alongside
sys.path.append({str(tmp_path)!r})
atexit.register = lambda method: method.__self__.wait()
caffe_py.set_num_threads({threads})
compile_alongside("helper")"""
    (tmp_path / "started").touch()
    run(script)
    run(script)
    assert len((tmp_path / "started").read_text()) == helpers


def test_the_second_process_names_kernels_that_exist():
    from caffe_py.backends.cpu import warm_up

    assert all(kernel.address(lanes) for kernel, lanes in warm_up._KERNELS)


def test_the_digest_covers_each_file_that_another_inlines():
    package, inlined = Path(compilation.__file__).parents[1], set()
    for path in package.rglob("*.py"):
        if "compilation import" not in path.read_text("utf-8"):
            continue
        name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        values = vars(importlib.import_module(name)).values()
        functions = filter(inspect.isfunction, (getattr(each, "py_func", each) for each in values))
        functions = [each for each in functions if inspect.getsource(each).startswith("@jit")]
        inlined |= {Path(inspect.getfile(f)) for f in functions if f.__module__ != name}
    assert inlined and inlined <= set(compilation.shared_sources())

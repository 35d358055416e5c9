import importlib
import subprocess
import sys
from importlib import metadata

import pytest

import caffe
import caffe_py

SUBMODULES = "classifier coord_map detector dnn draw io model_libs net_spec proto.caffe_pb2 _caffe"


@pytest.mark.parametrize("name", caffe_py.__all__)
def test_both_packages_give_the_same_object(name):
    assert getattr(caffe, name) is getattr(caffe_py, name)
    assert name in dir(caffe)


@pytest.mark.parametrize("name", SUBMODULES.split())
def test_a_submodule_is_loaded_once(name):
    module = importlib.import_module(f"caffe.{name}")
    assert module is importlib.import_module(f"caffe_py.{name}")
    assert module.__name__.startswith("caffe_py.")


def test_a_fresh_import_is_light(tmp_path):
    script = (
        "import sys, caffe.proto.caffe_pb2, caffe.draw\n"
        "from caffe.model_libs import *\n"
        "from caffe._caffe import Net\n"
        "assert caffe.pycaffe.Net is Net and L is caffe.layers and os.sep\n"
        "print({'numba', 'cv2', 'PIL', 'pydot', 'scipy', 'rich', 'h5py'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout.strip() == b"set()", done.stderr


def test_the_list_of_commands_imports_no_arrays(tmp_path):
    script = "import sys, caffe, caffe_tools.cli, caffe_tools.parity; print('numpy' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout.strip() == b"False", done.stderr


def test_versions():
    assert caffe.__version__ == "1.0.0"
    assert caffe_py.__version__ == metadata.version("caffe-py")


def test_timer_keeps_its_reading(monkeypatch):
    monkeypatch.setattr("time.perf_counter", iter([1.0, 1.25]).__next__)
    timer = caffe.Timer()
    timer.start()
    assert (timer.ms, timer.ms) == (250, 250)


def test_rank_can_be_set_before_count():
    try:
        caffe.set_solver_rank(2)
        caffe.set_solver_count(4)
        assert (caffe.solver_rank(), caffe.solver_count()) == (2, 4)
    finally:
        caffe.set_solver_count(1)


def test_nccl_refuses():
    assert not caffe.has_nccl()
    with pytest.raises(caffe.CaffeError, match="train"):
        caffe.NCCL(None, b"")

import importlib.util
import shutil
from pathlib import Path

import numpy as np
import pytest

from caffe_py.training.solver import get_solver

pytestmark = pytest.mark.skipif(
    not (shutil.which("mpiexec") and importlib.util.find_spec("mpi4py")),
    reason="needs mpiexec and mpi4py",
)

MEDDLER = """
import os, signal, caffe_py
from caffe_py.training import ranks

class Meddler(caffe_py.Layer):
    passes = 0

    def forward(self, bottom, top):
        self.passes += 1
        if self.passes == 3 and ranks.current().rank == 1:
            if self.param_str == "fail":
                raise ValueError("only on this rank")
            os.kill(os.getpid(), signal.SIGINT)
"""


@pytest.fixture
def train_on_two_ranks(project, monkeypatch):
    for name in (
        "OMPI_ALLOW_RUN_AS_ROOT",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM",
        "OMPI_MCA_rmaps_base_oversubscribe",
        "OMPI_MCA_mpi_yield_when_idle",
    ):
        monkeypatch.setenv(name, "1")

    def train(changes=""):
        arguments = "train", "-solver", project.solver(changes)
        process = project.start(*arguments, launcher=("mpiexec", "-n", "2"))
        try:
            log = process.communicate(timeout=180)[1]
        finally:
            process.terminate()
        return process.returncode, log

    return train


def meddle(project, how):
    Path("meddler.py").write_text(MEDDLER)
    project.net(
        extra=f"""layer {{ name: "m" type: "Python" bottom: "x"
                   python_param {{ module: "meddler" layer: "Meddler" param_str: "{how}" }} }}"""
    )


def test_two_ranks_equal_one_process_at_twice_the_batch(project, train_on_two_ranks):
    changes = "max_iter: 20 clip_gradients: 1 weight_decay: 0.01 test_iter: 1 test_interval: 7"
    status, log = train_on_two_ranks(changes)
    assert status == 0, log
    assert log.count("Optimization Done.") == 1
    project.net(batch=8)
    alone = get_solver(project.solver(changes))
    alone.step(20)
    together = get_solver(project.solver('weights: "run_iter_20.caffemodel"'))
    np.testing.assert_allclose(project.weights(together.net), project.weights(alone.net), atol=1e-5)


def test_a_signal_to_one_rank_stops_all_with_a_snapshot(project, train_on_two_ranks):
    meddle(project, "interrupt")
    status, log = train_on_two_ranks()
    assert status == 0, log
    assert project.snapshots() == ["run_iter_3.caffemodel", "run_iter_3.solverstate"]


def test_an_error_on_one_rank_ends_all(project, train_on_two_ranks):
    meddle(project, "fail")
    status, log = train_on_two_ranks()
    assert status != 0
    assert "Rank 1: " in log
    assert "only on this rank" in log

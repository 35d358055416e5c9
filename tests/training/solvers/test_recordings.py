"""Every rule and policy against steps that real Caffe took."""

from pathlib import Path

import numpy as np
import pytest

from caffe_py.training.solver import get_solver

DATA = Path(__file__).parents[2] / "data"
CASES = sorted((DATA / "golden/solvers").glob("*.prototxt"))


def group(recording, prefix):
    return {k.split("/", 1)[1]: recording[k] for k in recording if k.startswith(f"{prefix}/")}


def parameter(net, key):
    layer, index = key.rsplit("/", 1)
    return net.params[layer][int(index)]


def assert_close(found, expected, share):
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * abs(expected).max() + 1e-6)


def follow(solver, recording):
    for name, values in group(recording, "input").items():
        solver.net.blobs[name].data[...] = values
    for step in range(solver.iter, len(recording["loss"])):
        solver.step(1)
        assert_close(solver.net.blobs["loss"].data, recording["loss"][step], 5e-4)
        for key, values in group(recording, "steps").items():
            assert_close(parameter(solver.net, key).data, values[step], 1e-4)


def test_all_recordings_are_there():
    assert len(CASES) == 24


@pytest.mark.parametrize("prototxt", CASES, ids=lambda path: path.stem)
def test_steps_match_caffe(prototxt):
    solver, recording = get_solver(prototxt), dict(np.load(prototxt.with_suffix(".npz")))
    for key, values in group(recording, "param").items():
        parameter(solver.net, key).data[...] = values
    follow(solver, recording)


@pytest.mark.parametrize("suffix", ["", ".h5"])
def test_caffes_own_snapshot_resumes(suffix):
    """Real Caffe wrote these four steps into the recording."""
    prototxt = DATA / "golden/solvers/solver_05.prototxt"
    solver = get_solver(prototxt)
    solver.restore(DATA / f"snapshots/adam_iter_4.solverstate{suffix}")
    assert solver.iter == 4
    follow(solver, dict(np.load(prototxt.with_suffix(".npz"))))

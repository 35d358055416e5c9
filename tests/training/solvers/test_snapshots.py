from pathlib import Path

import numpy as np
import pytest

from caffe_py.errors import FormatError, WeightsError
from caffe_py.proto.caffe_pb2 import NetParameter
from caffe_py.training.solver import get_solver
from caffe_tools.cli import main

FORMATS = pytest.mark.parametrize(("form", "suffix"), [("BINARYPROTO", ""), ("HDF5", ".h5")])


@FORMATS
@pytest.mark.parametrize(
    "changes",
    [
        'type: "Adam" lr_policy: "multistep" stepvalue: [2, 4] gamma: 0.5 iter_size: 2',
        'lr_policy: "plateau" plateau_winsize: [1, 2, 2] gamma: 0.5 base_lr: 0.3',
    ],
)
def test_a_resumed_run_ends_as_an_unbroken_one(project, form, suffix, changes):
    path = project.solver(f"{changes} snapshot: 5 snapshot_format: {form}")
    unbroken, resumed = get_solver(path), get_solver(path)
    unbroken.solve()
    resumed.solve(f"run_iter_5.solverstate{suffix}")
    assert resumed.lr == unbroken.lr < 0.1
    np.testing.assert_array_equal(project.weights(resumed.net), project.weights(unbroken.net))


def test_a_moved_state_uses_the_weights_beside_it(project):
    first = get_solver(project.solver())
    first.solve()
    Path("früher").mkdir()
    for name in project.snapshots():
        Path(name).rename(Path("früher", name))
    second = get_solver(project.solver("random_seed: 2"))
    second.solve()
    second.restore(Path("früher/run_iter_10.solverstate"))
    np.testing.assert_array_equal(project.weights(second.net), project.weights(first.net))


@FORMATS
def test_what_does_not_fit_changes_nothing(project, form, suffix):
    get_solver(project.solver(f"snapshot_format: {form}")).solve()
    weights, state = (Path(name) for name in project.snapshots())
    adam, sgd = get_solver(project.solver('type: "Adam"')), get_solver(project.solver())
    before = project.weights(sgd.net)
    with pytest.raises(WeightsError, match=r"4 history blob.* needs 8"):
        adam.restore(state)
    with pytest.raises(FormatError, match=r"Resume from a \.solverstate"):
        sgd.restore(weights)
    weights.unlink()
    with pytest.raises(FormatError, match="needs its weights"):
        sgd.restore(state)
    state.write_bytes(state.read_bytes()[:70])
    with pytest.raises(FormatError, match=state.name):
        sgd.restore(state)
    for solver in (adam, sgd):
        assert solver.iter == 0
        np.testing.assert_array_equal(project.weights(solver.net), before)


@pytest.mark.parametrize(("prefix", "stem"), [("", "solver"), ("out", "out/solver")])
def test_the_solver_file_names_snapshots_that_have_no_name(project, prefix, stem):
    Path("out").mkdir()
    get_solver(project.solver(f'snapshot_prefix: "{prefix}"')).snapshot()
    assert Path(f"{stem}_iter_0.solverstate").exists()


def test_snapshot_diff_holds_the_last_step(project):
    solver = get_solver(project.solver("snapshot_diff: true"))
    before = solver.net.params["hidden"][0].data.copy()
    solver.step(1)
    solver.snapshot()
    blob = NetParameter.FromString(Path("run_iter_1.caffemodel").read_bytes()).layer[1].blobs[0]
    np.testing.assert_allclose(blob.diff, before.ravel() - blob.data, atol=1e-6)


KILLED_AT_A_RENAME = """
import os, pathlib, sys
from caffe_tools.cli import main

replace = pathlib.Path.replace
pathlib.Path.replace = lambda self, to: os._exit(9) if to.name == sys.argv[1] else replace(self, to)
main(["train", "-solver", "solver.prototxt"])
"""


@pytest.mark.parametrize("file", ["run_iter_6.caffemodel", "run_iter_6.solverstate"])
def test_a_run_killed_during_a_snapshot_resumes_from_the_last_whole_one(project, capsys, file):
    unbroken = get_solver(project.solver())
    unbroken.step(10)
    project.solver("snapshot: 3")
    with project.start(file, python=("-c", KILLED_AT_A_RENAME)) as process:
        process.communicate(timeout=120)
    assert process.returncode == 9
    assert main(["train", "-solver", "solver.prototxt", "-snapshot", "latest"]) == 0
    assert "status from run_iter_3.solverstate" in capsys.readouterr().err
    resumed = get_solver(project.solver('weights: "run_iter_10.caffemodel"'))
    np.testing.assert_array_equal(project.weights(resumed.net), project.weights(unbroken.net))


def test_regions_image_count_survives_a_resume(project):
    Path("net.prototxt").write_text("""
        layer { name: "in" type: "Input" top: "x" top: "truth" input_param {
                shape { dim: [3, 6, 2, 2] } shape { dim: [3, 5] } } }
        layer { name: "region" type: "Region" bottom: "x" bottom: "truth" top: "loss"
                region_param { classes: 1 anchors: [1, 1] seen: 100 } }""")
    get_solver(project.solver("iter_size: 2")).solve()
    solver = get_solver("solver.prototxt")
    solver.restore("run_iter_10.solverstate")
    assert solver.net.layer_dict["region"].seen == 100 + 10 * 2 * 3

"""Real Caffe's recordings, through the GPU path."""

import numpy as np
import pytest

from caffe_py.runtime import device
from caffe_py.training.solver import get_solver
from caffe_tools.cli import main

from ...layers import golden
from ...training.solvers import test_recordings as solvers


@pytest.mark.parametrize("prototxt", golden.CASES, ids=lambda path: path.stem)
def test_layer(gpu, prototxt):
    golden.check_case(prototxt)


@pytest.mark.parametrize("prototxt", golden.CASES, ids=lambda path: path.stem)
def test_a_net_can_change_device_between_passes(gpu, prototxt):
    with device.using(device.CPU):
        net, params, recording = golden.load_case(prototxt)
    writers = {name: node for node in net.nodes for name in node.top_names}
    for place in (device.CPU, gpu, device.CPU):
        for blobs, kind in ((params, "param"), (net.blobs, "input")):
            for name, array in recording[kind].items():
                blobs[name].data[...] = array
        for layer in net.layers:
            layer.resume(passes=0)
        with device.using(place):
            net.forward(end=net.nodes[-1].name)
        for name in net.outputs:
            if (key := f"{writers[name].name}/{name}") in recording["top"]:
                found, expected = net.blobs[name].data, recording["top"][key]
                golden.assert_matches(found, expected, golden.VALUE_TOLERANCE, key)


@pytest.mark.parametrize("prototxt", solvers.CASES, ids=lambda path: path.stem)
def test_solver(gpu, prototxt):
    solvers.test_steps_match_caffe(prototxt)


def test_a_solver_from_the_cpu_resumes_on_the_gpu(gpu):
    prototxt = solvers.DATA / "golden/solvers/solver_05.prototxt"
    with device.using(device.CPU):
        solver = get_solver(prototxt)
        solver.restore(solvers.DATA / "snapshots/adam_iter_4.solverstate")
    solvers.follow(solver, dict(np.load(prototxt.with_suffix(".npz"))))


def test_parity_demo(gpu):
    with device.using(device.CPU):
        assert main(["parity", "--demo", "--gpu", "0"]) == 0

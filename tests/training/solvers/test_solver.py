import signal
from pathlib import Path

import numpy as np
import pytest

from caffe_py import TEST, Net
from caffe_py.errors import FormatError, ModelError
from caffe_py.training.diagnosis import DivergenceError
from caffe_py.training.signals import Request
from caffe_py.training.solver import AdamSolver, SGDSolver, get_solver


def nothing():
    pass


def test_log_has_caffes_lines_in_caffes_order(project, caplog):
    changes = 'max_iter: 2 display: 2 test_iter: 1 test_interval: 2 lr_policy: "multistep"'
    solver = get_solver(project.solver(f"{changes} stepvalue: 1 gamma: 0.1"))
    hidden, out = ([blob.data for blob in solver.net.params[n]] for n in ("hidden", "out"))
    guess = np.tanh(project.x[:4] @ hidden[0].T) @ out[0].T
    loss = f"{((guess - project.y[:4]) ** 2).sum() / 8:g}"[:5]
    caplog.clear()
    solver.solve()
    starts = [
        "Solving line",
        "Learning Rate Policy: multistep",
        "Iteration 0, Testing net (#0)",
        f"    Test net output #0: loss = {loss}",
        f"Iteration 0, loss = {loss}",
        f"    Train net output #0: loss = {loss}",
        "Iteration 0, lr = 0.05",
        "MultiStep Status: Iteration 1, step = 1",
        "Snapshotting to binary proto file run_iter_2.caffemodel",
        "Snapshotting solver state to binary proto file run_iter_2.solverstate",
        "Iteration 2, loss = ",
        "Iteration 2, Testing net (#0)",
        "    Test net output #0: loss = ",
        "Optimization Done.",
    ]
    assert [line[: len(s)] for line, s in zip(caplog.messages, starts, strict=True)] == starts
    assert caplog.messages[5].endswith(" loss)")


def test_loss_is_smoothed_over_average_loss(project):
    solver, losses = get_solver(project.solver("average_loss: 3")), []
    solver.add_callback(nothing, lambda: losses.append(float(solver.net.blobs["loss"].data)))
    solver.step(5)
    assert solver.smoothed_loss == pytest.approx(np.mean(losses[2:]))


def test_test_net_sees_each_update(project):
    solver = get_solver(project.solver("test_iter: 14 test_interval: 1000"))
    before = solver.test()[0]["loss"]
    solver.step(40)
    assert solver.test()[0]["loss"] < before / 5
    other = Net("net.prototxt", TEST)
    solver.share_weights(other)
    np.testing.assert_array_equal(project.weights(other), project.weights(solver.net))


def test_a_loop_of_ones_own_equals_step(project):
    ours, theirs = get_solver(project.solver()), get_solver(project.solver())
    ours.step(3)
    for _ in range(3):
        theirs.net.clear_param_diffs()
        theirs.net.forward()
        theirs.net.backward()
        theirs.apply_update()
    assert theirs.iter == 3
    np.testing.assert_array_equal(project.weights(ours.net), project.weights(theirs.net))


def test_reading_lr_changes_nothing_and_base_lr_can_be_set(project):
    solver = get_solver(project.solver('lr_policy: "multistep" stepvalue: [0, 0] gamma: 0.5'))
    assert [solver.lr, solver.lr] == pytest.approx([0.025, 0.025])
    solver.param.base_lr = 0
    before = project.weights(solver.net)
    solver.step(1)
    np.testing.assert_array_equal(project.weights(solver.net), before)


def test_states_choose_layers(project):
    layer = 'layer { name: "%s" type: "TanH" bottom: "guess" top: "%s" include { %s } }'
    project.net(extra=layer % ("a", "a", 'stage: "a"') + layer % ("b", "b", "min_level: 2"))
    states = 'train_state { stage: "a" } test_state { level: 2 } test_state { }'
    solver = get_solver(project.solver(f"test_iter: [1, 1] test_interval: 5 {states}"))
    outputs = [net.outputs for net in (solver.net, *solver.test_nets)]
    assert outputs == [["a", "loss"], ["b", "loss"], ["loss"]]


def test_fine_tuning_tests_new_layers_and_warns_of_untrained_ones(project, caplog):
    first = get_solver(project.solver())
    first.solve()
    project.net(
        extra="""layer { name: "Out" type: "InnerProduct" bottom: "h" top: "o"
                         include { phase: TEST }
                         inner_product_param { num_output: 1 weight_filler { type: "xavier" } } }"""
    )
    changes = 'weights: "run_iter_10.caffemodel" test_iter: 1 test_interval: 5'
    solver = get_solver(project.solver(changes))
    np.testing.assert_array_equal(project.weights(solver.net), project.weights(first.net))
    assert 'stays untrained. Did you mean "out"?' in caplog.text
    assert solver.test()[0].keys() == {"loss", "o"}


def test_a_class_gives_its_rule_and_refuses_another(project):
    assert AdamSolver(project.solver()).param.type == "Adam"
    assert type(get_solver(Path(project.solver("solver_type: ADAM")))) is AdamSolver
    with pytest.raises(ModelError, match="Use get_solver"):
        SGDSolver(project.solver('type: "Adam"'))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ('type: "adam"', 'Did you mean "Adam"'),
        ('lr_policy: "multi_step"', 'Did you mean "multistep"'),
        ('lr_policy: "step"', "needs a stepsize"),
        ('ap_version: "11Point"', 'Did you mean "11point"'),
        ('type: "RMSProp"', "has no momentum"),
        ('type: "Adam" momentum2: 1', "momentum2 from 0 to below 1"),
        ("iter_size: 0", "iter_size is 0"),
        ("base_lr: nan", "base_lr is not a number"),
        ('train_net: "net.prototxt"', "found train_net and net"),
        ('test_net: "net.prototxt"', "1 test net.* 0 test_iter"),
        ("test_iter: 1", "test_interval of at least 1"),
    ],
)
def test_bad_settings_are_named(project, changes, message):
    with pytest.raises(ModelError, match=f"solver.prototxt: .*{message}"):
        get_solver(project.solver(changes))


def test_unwritable_prefix_fails_before_training(project):
    solver = get_solver(project.solver('snapshot_prefix: "missing/run"'))
    with pytest.raises(FormatError, match="missing exists and is writable"):
        solver.solve()
    assert solver.iter == 0


def test_ctrl_c_snapshots_and_is_raised(project):
    solver = get_solver(project.solver("snapshot_after_train: false"))
    solver.add_callback(lambda: solver.iter == 2 and signal.raise_signal(signal.SIGINT), nothing)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        solver.solve()
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert project.snapshots() == ["run_iter_3.caffemodel", "run_iter_3.solverstate"]


def test_a_stop_interrupts_a_test(project, caplog):
    solver = get_solver(project.solver("test_iter: 1000000 test_interval: 5"))
    solver.request(Request.STOP)
    solver.solve()
    assert solver.iter == 0
    assert {"Test interrupted.", "Optimization stopped early."} <= set(caplog.messages)


def test_debug_info_logs_magnitudes_and_changes_nothing(project, caplog):
    plain, logged = (get_solver(project.solver(c)) for c in ("", "debug_info: true display: 1"))
    plain.step(1)
    logged.step(1)
    assert (
        f"[Forward] Layer data, top blob x data: {abs(project.x[:4]).mean():g}"[:-1] in caplog.text
    )
    assert "[Backward] Layer hidden, param blob 0 diff: " in caplog.text
    np.testing.assert_array_equal(project.weights(plain.net), project.weights(logged.net))


def spoil(project, layer):
    text = Path("net.prototxt").read_text()
    Path("net.prototxt").write_text(
        text.replace('layer { name: "out"', f'{layer}\nlayer {{ name: "out"')
    )
    return get_solver(project.solver("snapshot: 1"))


def test_nan_is_blamed_on_the_layer_that_made_it_even_in_place(project):
    root = 'layer { name: "root" type: "Power" bottom: "h" top: "h" power_param { power: 0.5 } }'
    solver = spoil(project, root)
    before = project.weights(solver.net)
    with pytest.raises(
        DivergenceError, match=r'net.prototxt:\d+: layer "root".*nan at iteration 0'
    ):
        solver.solve()
    np.testing.assert_array_equal(project.weights(solver.net), before)
    assert project.snapshots() == []


def test_nan_in_a_gradient_alone_is_blamed_before_the_update(project):
    solver = spoil(
        project,
        """layer { name: "zero" type: "Power" bottom: "h" top: "z" power_param { scale: 0.0 } }
           layer { name: "same" type: "Eltwise" bottom: "z" bottom: "z" top: "s" }
           layer { name: "root" type: "Power" bottom: "s" top: "r" power_param { power: 0.5 }
                   loss_weight: 1 }""",
    )
    with pytest.raises(DivergenceError, match=r'layer "root".*gradient'):
        solver.solve()
    assert np.isfinite(project.weights(solver.net)).all()


def test_nan_weights_and_nan_data_are_told_apart(project):
    solver = get_solver(project.solver())
    solver.net.params["out"][0].data[0, 0] = np.nan
    with pytest.raises(DivergenceError, match=r'layer "out".*own weights'):
        solver.step(1)
    with pytest.importorskip("h5py").File("nan.h5", "w") as file:
        file["x"], file["y"] = project.x * np.nan, project.y
    Path("list.txt").write_text("nan.h5")
    with pytest.raises(DivergenceError, match=r'layer "data".*"x".*Check the data'):
        get_solver(project.solver()).step(1)


def test_detections_are_scored_as_map(project, caplog):
    Path("test.prototxt").write_text("""
        layer { name: "in" type: "Input" top: "found" top: "truth" input_param {
                shape { dim: [1, 1, 2, 7] } shape { dim: [1, 1, 2, 8] } } }
        layer { name: "eval" type: "DetectionEvaluate" bottom: "found" bottom: "truth" top: "eval"
                detection_evaluate_param { num_classes: 3 } }""")
    changes = 'test_net: "test.prototxt" test_iter: 1 test_interval: 1 show_per_class_result: true'
    solver = get_solver(project.solver(changes))
    left, right, blobs = [0, 0, 0.4, 0.4], [0.6, 0.6, 1, 1], solver.test_nets[0].blobs
    blobs["truth"].data[...] = [[0, 1, 0, *left, 0], [0, 2, 0, *right, 0]]
    blobs["found"].data[...] = [[0, 1, 0.9, *right], [0, 1, 0.8, *left]]
    assert solver.test() == [{"eval": 0.25}]
    assert caplog.messages[-3:] == [
        "class1: 0.5",
        "class2: 0",
        "    Test net output #0: eval = 0.25",
    ]

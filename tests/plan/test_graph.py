"""The graph stands alone, and each pass does what it says."""

import gc
import weakref

import numpy as np
import pytest

from caffe_py.plan import ops, passes
from caffe_py.plan.graph import Graph, Step, Value
from caffe_py.plan.rules import Rules

from ..layers.golden import CASES, load_case


def chain(shape, *operators):
    steps = [Step("x", ops.Input((shape,)), [], [Value("x", shape, np.dtype("f"))])]
    for index, op in enumerate(operators):
        (x,) = steps[-1].outputs
        y = Value(f"y{index}", op.shapes(x.shape)[0], x.dtype)
        steps.append(Step(y.name, op, [x], [y], (index,)))
    return Graph(steps, steps[-1].outputs)


def kinds(graph):
    return [type(step.op).__name__ for step in graph.steps if not isinstance(step.op, ops.Input)]


@pytest.mark.parametrize("prototxt", CASES, ids=lambda path: path.stem)
def test_each_operators_rule_gives_the_recorded_shapes(prototxt):
    net, _, recording = load_case(prototxt)
    graph = net.graph()
    shapes = graph.shapes_for({})
    for step in graph.steps:
        node = net.nodes[step.layers[0]]
        has_operator = node.layer.describe(node.bottom, node.top) is not None
        assert has_operator != isinstance(step.op, ops.Opaque)
        for value in step.outputs if has_operator and step.op.rows_axis is None else ():
            if not node.is_split or f"{step.name}/{value.name}" in recording["top"]:
                assert shapes[value] == recording["top"][f"{step.name}/{value.name}"].shape


def test_a_graph_is_resized_without_its_net(make_net):
    net = make_net("""input: "x" input_shape { dim: [1, 3, 7, 7] }
        layer { name: "c" type: "Convolution" bottom: "x" top: "c" convolution_param {
            num_output: 4 kernel_size: 3 bias_filler { value: 2 } } }
        layer { name: "p" type: "Pooling" bottom: "c" top: "p"
            pooling_param { kernel_size: 2 stride: 2 } }
        layer { name: "y" type: "Flatten" bottom: "p" top: "y" }""")
    graph, top = net.graph(), weakref.ref(net.blobs["p"])
    del net
    gc.collect()
    assert top() is None
    graph.resize({graph.inputs[0]: (5, 3, 9, 12)})
    assert graph.outputs[0].shape == (5, 4 * 4 * 5)
    bias = graph.steps[1].op.bias
    assert (bias.name, np.asarray(bias).tolist()) == ("c.1", [2] * 4)


def test_an_operator_of_other_shapes_than_its_layer_is_not_used(make_net):
    net = make_net("""input: "x" input_shape { dim: [2, 3] }
        layer { name: "y" type: "AbsVal" bottom: "x" top: "y" }""")
    for wrong in (ops.Reshape(), ops.Constant(), ops.Transpose((1, 0))):
        net.layers[1].describe = lambda bottom, top, op=wrong: op
        assert kinds(net.graph()) == ["Opaque"]


def test_affines_fold_into_weights_or_into_each_other(rng):
    weights, scale = rng.random((2, 3), np.float32), np.float32([2, 3])
    affines = ops.Affine(scale, 1.0), ops.Affine(0.5)
    graph = chain((1, 3), ops.Dense(weights, None, 1), *affines, ops.Softmax(1), *affines)
    _, dense, _, affine = passes.with_affines_folded(graph).steps
    np.testing.assert_allclose(dense.op.scaled_weights(), weights * [[1], [1.5]])
    assert (dense.op.bias.tolist(), dense.layers) == ([0.5, 0.5], (0, 1, 2))
    assert affine.op.then == affines[1:]
    assert len(graph.steps) == 7


def test_an_affine_stays_if_its_input_is_needed(rng):
    graph = chain((1, 3), ops.Dense(rng.random((2, 3), np.float32), None, 1), ops.Affine(2.0))
    graph.outputs = [*graph.outputs, *graph.steps[1].outputs]
    assert kinds(passes.with_affines_folded(graph)) == ["Dense", "Affine"]


def test_pruning_and_identities():
    graph = chain((1, 3), ops.Identity(), ops.Softmax(1), ops.Identity(), ops.Softmax(0))
    simple = passes.without_identities(passes.pruned(graph, graph.steps[3].outputs))
    assert (kinds(simple), simple.outputs) == (["Softmax"], graph.steps[2].outputs)


def test_a_composite_is_broken_down_only_where_it_has_no_rule():
    graph, rules = chain((1, 3), ops.Function("swish", 2.0)), Rules()
    assert kinds(passes.decomposed(graph, rules)) == ["Affine", "Function", "Eltwise"]
    rules(ops.Function, when=lambda op, x: op.name == "swish")("a rule")
    assert kinds(passes.decomposed(graph, rules)) == ["Function"]

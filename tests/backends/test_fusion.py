"""Each fusion, on the graph. That it gives the right values is tested with the back end."""

import pytest

from caffe_py import demo
from caffe_py.backends.fusion import fuse
from caffe_py.net import Net
from caffe_py.plan import ops

from .cpu.test_exactness import given, layer

HALVE = "pooling_param { kernel_size: 2 stride: 2 }"


def conv(bottom, top, kernel=3, outputs=8, groups=1):
    window = f"kernel_size: {kernel} pad: {kernel // 2} group: {groups}"
    filler = 'weight_filler { type: "msra" }'
    options = f"convolution_param {{ num_output: {outputs} {window} {filler} }}"
    return layer("Convolution", bottom, top, options)


@pytest.fixture
def plan(make_net):
    def steps(*layers, keep=()):
        net = make_net(given((1, 8, 6, 6)) + "".join(layers))
        graph = net.graph([*net.outputs, *keep])
        return fuse(graph, graph.outputs).steps

    return steps


def test_batch_norm_scale_dropout_and_relu_go_into_the_convolution(plan):
    followers = (layer(kind, "y", "y") for kind in ("BatchNorm", "Scale", "Dropout", "ReLU"))
    (step,) = plan(conv("x", "y"), *followers)
    assert (step.layers, step.activation.high) == ((1, 2, 3, 5), float("inf"))


def test_a_residual_and_its_relu(plan):
    (step,) = plan(conv("x", "a"), layer("Eltwise", "x a", "y"), layer("ReLU", "y", "y"))
    assert (step.residual.name, type(step.activation)) == ("x", ops.Activation)


def test_a_halving_max_pool_and_no_other(plan):
    (step,) = plan(conv("x", "a"), layer("ReLU", "a", "a"), layer("Pooling", "a", "y", HALVE))
    assert [value.name for value in step.writes] == ["y"]
    average = HALVE.replace("{", "{ pool: AVE")
    assert len(plan(conv("x", "a"), layer("Pooling", "a", "y", average))) == 2


def test_convolutions_of_one_input_and_window(plan):
    first, other = plan(conv("x", "a"), conv("x", "b", outputs=6), conv("x", "c", kernel=5))
    assert ([value.name for value in first.writes], other.siblings) == (["a", "b"], ())


def test_a_depthwise_convolution_is_made_on_demand_for_a_pointwise_one(plan):
    layers = conv("x", "a", groups=8), layer("ReLU", "a", "a"), conv("a", "y", kernel=1)
    assert [step.feeds_pointwise for step in plan(*layers)] == [True, False]
    assert [step.feeds_pointwise for step in plan(*layers, keep=["a"])] == [False, False]


def test_a_blob_that_is_asked_for_is_not_fused_away(plan):
    layers = conv("x", "a"), layer("ReLU", "a", "y")
    assert (len(plan(*layers)), len(plan(*layers, keep=["a"]))) == (1, 2)


def test_priors_are_constants():
    graph = Net(demo.FOLDER / "deploy.prototxt").graph(["mbox_priorbox"])
    fused = fuse(graph, graph.outputs)
    assert (fused.steps, fused.constants.outputs) == ([], graph.outputs)


@pytest.mark.parametrize(
    "middle",
    [
        layer("Mish", "a", "b"),
        layer("Swish", "a", "b"),
        layer("LRN", "a", "b", "lrn_param { norm_region: WITHIN_CHANNEL }"),
        layer("Pooling", "a", "g", "pooling_param { global_pooling: true }")
        + layer("Axpy", "g a a", "b"),
    ],
)
def test_these_do_not_split_a_program(make_net, middle):
    net = make_net(given((1, 8, 6, 6)) + conv("x", "a") + middle + conv("b", "y"))
    for each in net.layers:
        each.forward = None
    assert net.forward()["y"].shape == (1, 8, 6, 6)

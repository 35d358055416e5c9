"""Layer-by-layer passes keep images channels last and fuse chains. Float64 does neither."""

import numpy as np
import pytest

import caffe_py
from caffe_py.backends.cpu import program, winograd
from caffe_py.errors import ShapeError
from caffe_py.runtime.pixels import has_channels_last


def layer(name, kind, bottom, top, settings=""):
    bottoms = "".join(f'bottom: "{each}" ' for each in bottom.split(","))
    return f'layer {{ name: "{name}" type: "{kind}" {bottoms} top: "{top}" {settings} }}\n'


def convolution(name, bottom, outputs, settings="kernel_size: 3 pad: 1", kind="Convolution"):
    return layer(
        name, kind, bottom, name, f"convolution_param {{ num_output: {outputs} {settings} }}"
    )


def chain(blob, norm="", relu=""):
    return (
        layer(f"{blob}/bn", "BatchNorm", blob, blob, f"batch_norm_param {{ {norm} }}")
        + layer(f"{blob}/scale", "Scale", blob, blob, "scale_param { bias_term: true }")
        + layer(f"{blob}/relu", "ReLU", blob, blob, f"relu_param {{ {relu} }}")
    )


BLOCKS = (
    convolution("a", "data", 20, "kernel_size: 3 stride: 2 pad: 1")
    + chain("a")
    + convolution("b", "a", 20, "kernel_size: 3 pad: 1 group: 20")
    + chain("b", "use_global_stats: true", "negative_slope: 0.1")
    + layer("sum", "Eltwise", "a,b", "sum")
    + layer("norm", "BatchNorm", "sum", "norm")
    + layer("norm/scale", "Scale", "norm", "norm")
    + layer("norm/relu", "ReLU6", "norm", "norm")
    + layer("pool", "Pooling", "norm", "pool", "pooling_param { kernel_size: 3 stride: 2 pad: 1 }")
    + convolution("wide", "norm", 11, "kernel_size: 2 stride: 2 pad: 1")
    + layer("both", "Concat", "pool,wide", "both")
    + convolution("c", "both", 9, "kernel_size: 1")
    + layer("c/relu", "ReLU", "c", "c")
    + layer("out", "Permute", "c", "out", "permute_param { order: [0, 2, 3, 1] }")
)


@pytest.fixture
def twins(make_net):
    """twins(layers, shape) are a float32 net and a float64 one, with the same weights and input."""

    def make(layers, shape=(2, 3, 13, 18)):
        text = f'force_backward: true input: "data" input_shape {{ dim: {list(shape)} }}\n{layers}'
        nets = [make_net(text, caffe_py.TRAIN, dtype=dtype) for dtype in (np.float32, np.float64)]
        for net in nets:
            rng = np.random.default_rng(0)
            net.blobs["data"].load(rng.standard_normal(shape, np.float32))
            for each in net.layers:
                low = 0.5 if each.type in ("BatchNorm", "Scale") else -3
                for blob in each.blobs:
                    blob.load(rng.uniform(low, 3, blob.shape).astype(np.float32))
        return nets

    return make


def backward(net, **span):
    for name in net.outputs:
        blob = net.blobs[name]
        blob.grad = np.random.default_rng(1).standard_normal(blob.shape, np.float32)
    net.backward(**span)


def assert_alike(ours, exact):
    for name in exact.blobs:
        assert_close(ours.blobs[name].data, exact.blobs[name].data, name)
        assert_close(ours.blobs[name].diff, exact.blobs[name].diff, f"{name}'s diff")
    for name in exact.params:
        for a, b in zip(ours.params[name], exact.params[name], strict=True):
            assert_close(a.data, b.data, f"{name}'s weights")
            # A bias before BatchNorm has terms that cancel.
            assert_close(a.diff, b.diff, name, np.abs(exact.params[name][0].diff).max())


def assert_close(actual, expected, label, peak=0):
    allowed = 2e-5 * max(np.abs(expected).max(), peak)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed, err_msg=label)


def test_every_blob_is_as_the_layers_would_leave_it(twins):
    ours, exact = nets = twins(BLOCKS)
    for net in nets * 2:
        net.forward_loss()
        backward(net)
    for name in ("a", "b", "sum", "norm", "pool", "both", "c"):
        assert has_channels_last(ours.blobs[name].strided_array), name
        assert has_channels_last(ours.blobs[name].strided_grad), name
    assert_alike(ours, exact)


def test_a_pass_is_one_program_each_way(twins, monkeypatch):
    net, _ = twins(
        convolution("a", "data", 16, "kernel_size: 1")
        + chain("a")
        + convolution("b", "a", 16, "kernel_size: 3 pad: 1 group: 16")
        + layer("sum", "Eltwise", "a,b", "sum")
        + layer("pool", "Pooling", "sum", "pool", "pooling_param { kernel_size: 2 }")
        + layer("out", "Permute", "pool", "out", "permute_param { order: [0, 2, 3, 1] }")
    )
    runs, run = [], program.run_steps
    monkeypatch.setattr(program, "run_steps", lambda *tables: runs.append(run(*tables)))
    net.forward_loss()
    net.backward_layers(len(net.nodes) - 1, 0)
    assert len(runs) == 2


def shared(text, *names):
    return text.replace("top:", "".join(f'param {{ name: "{n}" }} ' for n in names) + "top:", 1)


ENDINGS = {
    "an image under another shape": layer("flat", "Flatten", "a", "flat")
    + layer("twice", "Concat", "flat,flat", "twice"),
    "an image as another image": layer(
        "view", "Reshape", "a", "view", "reshape_param { shape { dim: [0, 8, -1, 9] } }"
    )
    + layer("view/relu", "ReLU", "view", "view", "relu_param { negative_slope: 0.3 }")
    + convolution("b", "view", 9),
    "inner products": layer("b", "InnerProduct", "a", "b", "inner_product_param { num_output: 70 }")
    + layer("b/relu", "ReLU", "b", "b")
    + layer(
        "c", "InnerProduct", "b", "c", "inner_product_param { num_output: 1 bias_term: false }"
    ),
    "an inner product of rows": layer(
        "b", "InnerProduct", "a", "b", "inner_product_param { num_output: 5 axis: 2 }"
    ),
    "shared weights": shared(convolution("b", "a", 16), "w", "bias")
    + shared(convolution("c", "b", 16), "w", "bias"),
    "shared averages": shared(layer("b", "BatchNorm", "a", "b"), "mean", "variance", "count")
    + shared(
        layer("c", "BatchNorm", "b", "c", "batch_norm_param { use_global_stats: true }"),
        *("mean", "variance", "count"),
    ),
    "a sum in place": convolution("b", "a", 16) + layer("sum", "Eltwise", "b,a,a", "b"),
    "samples joined": convolution("b", "a", 16)
    + layer("both", "Concat", "a,b", "both", "concat_param { axis: 0 }"),
    "few channels": convolution("b", "a", 3)
    + layer("pool", "Pooling", "b", "pool", "pooling_param { kernel_size: 2 }")
    + layer("sum", "Eltwise", "pool,pool", "sum"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_layers_wait_for_what_they_read(twins, ending):
    nets = twins(convolution("a", "data", 16) + chain("a") + ENDINGS[ending])
    for seed in range(2):
        for net in nets:
            net.blobs["data"].load(np.random.default_rng(seed).normal(size=(2, 3, 13, 18)))
            net.forward_loss()
            backward(net)
    assert_alike(*nets)


def read_a_blob(net):
    assert net.blobs["a"].data.any()


def edit_a_blob(net):
    net.blobs["a"].data[:, ::2] *= -1


def edit_a_scale(net):
    net.params["a/scale"][0].data[...] *= -2


def rerun_a_part(net):
    net.forward(start="a/scale", end="b")


def rerun_a_convolution(net):
    net.forward(start="b", end="b")


def add_a_callback(net):
    net.before_backward(lambda index: None)


@pytest.mark.parametrize(
    "habit",
    [read_a_blob, edit_a_blob, edit_a_scale, rerun_a_part, rerun_a_convolution, add_a_callback],
)
def test_what_comes_between_the_passes_counts(twins, habit):
    nets = twins(BLOCKS)
    for net in nets * 2:
        net.forward()
        habit(net)
        backward(net)
    assert_alike(*nets)


def test_backward_may_end_and_go_on_within_a_chain(twins):
    nets = twins(BLOCKS)
    for net in nets:
        net.forward()
        backward(net, end="a/scale")
    assert_alike(*nets)
    for net in nets:
        net.backward(start="a/bn")
    assert_alike(*nets)


@pytest.mark.parametrize("name", ["a", "norm", "pool", "c"])
def test_views_that_were_taken_before_show_the_pass(twins, name):
    nets = twins(BLOCKS)
    views = [(net.blobs[name].data, net.blobs[name].diff) for net in nets]
    for net in nets:
        net.forward()
        backward(net)
    for ours, exact in zip(*views, strict=True):
        assert_close(ours, exact, name)
    assert_alike(*nets)


def test_another_input_size(twins):
    nets = twins(BLOCKS)
    for net, shape in ((net, shape) for shape in ((1, 3, 9, 7), (3, 3, 20, 21)) for net in nets):
        net.blobs["data"].reshape(*shape)
        net.forward(data=np.random.default_rng(2).standard_normal(shape, np.float32))
        backward(net)
    assert_alike(*nets)


@pytest.mark.parametrize(
    ("kind", "channels", "outputs", "size", "settings"),
    [
        ("Convolution", 33, 70, 41, "kernel_size: 3 pad: 1"),
        ("Convolution", 32, 32, 27, "kernel_size: 3 pad: 2 dilation: 2"),
        ("Convolution", 32, 32, 27, "kernel_size: 5 pad: 1"),
        ("Convolution", 16, 32, 24, "kernel_size: 7 pad: 3"),
        ("Convolution", 32, 32, 25, "kernel_size: 4"),
        ("Convolution", 19, 35, 12, "kernel_h: 2 kernel_w: 5 pad_h: 1 pad_w: 0"),
        ("Convolution", 9, 12, 6, "kernel_size: 1 pad: 1"),
        ("Convolution", 130, 140, 9, "kernel_size: 1"),
        ("Convolution", 70, 20, 50, "kernel_size: 1"),
        ("Convolution", 20, 33, 9, "kernel_size: 1 stride: 2"),
        ("Convolution", 4, 33, 9, "kernel_size: 1 stride: 3"),
        ("Deconvolution", 20, 33, 5, "kernel_size: 1 stride: 2"),
        ("Convolution", 24, 18, 11, "kernel_size: 3 stride: 2 group: 3"),
        ("Convolution", 19, 19, 11, "kernel_size: 3 stride: 2 pad: 1 group: 19"),
        ("Convolution", 19, 19, 11, "kernel_size: 5 stride: 3 dilation: 2 pad: 4 group: 19"),
        ("Deconvolution", 16, 16, 7, "kernel_size: 4 stride: 2 pad: 1 group: 16"),
        ("Deconvolution", 16, 24, 7, "kernel_size: 3 stride: 2"),
    ],
)
def test_a_convolution_between_two_others(twins, kind, channels, outputs, size, settings):
    layers = convolution("a", "data", channels, "kernel_size: 1")
    layers += convolution("b", "a", outputs, settings, kind)
    nets = twins(layers + convolution("c", "b", 2, "kernel_size: 1"), (2, 8, size, size + 1))
    for net in nets:
        net.forward()
        backward(net)
    assert_alike(*nets)


def test_a_weight_whose_taps_never_meet_a_gradient_gets_exactly_none(twins, monkeypatch):
    tiled, transform = [], winograd.transform_both
    monkeypatch.setattr(winograd, "transform_both", lambda *x: tiled.append(x) or transform(*x))
    nets = twins(convolution("a", "data", 32), (1, 32, 40, 40))
    for net in nets:
        net.blobs["data"].data[..., 1::2] = 0
        net.forward()
        net.blobs["a"].diff[..., ::2] = np.random.default_rng(1).normal(size=(32, 40, 20))
        net.backward()
    assert_alike(*nets)
    assert tiled and not nets[0].params["a"][0].diff[..., ::2].any()


@pytest.mark.parametrize("level", [0, 1e-6])
def test_huge_gradients_on_a_blank_region_swamp_no_weight(twins, level):
    nets = twins(convolution("a", "data", 32), (1, 32, 40, 40))
    for net in nets:
        net.blobs["data"].data[..., 17:] *= np.float32(level)
        net.forward()
        net.blobs["a"].diff[...] = np.random.default_rng(1).standard_normal(
            (32, 40, 40), np.float32
        )
        net.blobs["a"].diff[..., 18:] *= 2.0**17
        net.backward()
    assert_close(*(net.params["a"][0].diff for net in nets), "the weights' gradient")


def test_a_constant_channel_has_no_variance(twins):
    ours, _ = twins(convolution("a", "data", 8, "kernel_size: 1") + chain("a"), (3, 3, 33, 47))
    ours.params["a/bn"][1].data[...] = ours.blobs["data"].data[...] = 0
    shift = ours.params["a/scale"][1].data.reshape(1, 8, 1, 1)
    assert (ours.forward()["a"] == shift).all()
    assert not ours.params["a/bn"][1].data.any()


@pytest.mark.parametrize("phase", [caffe_py.TRAIN, caffe_py.TEST])
@pytest.mark.parametrize("index", range(2))
@pytest.mark.parametrize("kind", ["Convolution", "Deconvolution", "InnerProduct"])
def test_a_resized_parameter_is_refused(make_net, kind, index, phase):
    text = convolution("a", "data", 10, "kernel_size: 1", kind)
    if kind == "InnerProduct":
        text = layer("a", kind, "data", "a", "inner_product_param { num_output: 10 }")
    net = make_net(
        f'force_backward: true input: "data" input_shape {{ dim: [2, 16, 3, 3] }} {text}', phase
    )
    net.forward()
    net.params["a"][index].reshape(9000, 9)
    with pytest.raises(ShapeError, match="has been reshaped"):
        net.forward()

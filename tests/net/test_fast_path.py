"""Every pycaffe habit gives the layer-by-layer answer, although forward() runs a fused program."""

import gc
import multiprocessing
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import caffe_py
from caffe_py.formats.prototxt import parse_net

NET = """
force_backward: true
layer { name: "data" type: "Input" top: "data"
        input_param { shape { dim: 1 dim: 8 dim: 40 dim: 36 } } }
layer { name: "a" type: "Convolution" bottom: "data" top: "a"
        convolution_param { num_output: 32 kernel_size: 3 pad: 1 weight_filler { type: "msra" } } }
layer { name: "scale" type: "Scale" bottom: "a" top: "a"
        scale_param { bias_term: true filler { type: "gaussian" }
                      bias_filler { type: "gaussian" } } }
layer { name: "relu" type: "ReLU" bottom: "a" top: "a" }
layer { name: "pool" type: "Pooling" bottom: "a" top: "pool"
        pooling_param { kernel_size: 2 stride: 2 } }
layer { name: "b" type: "Convolution" bottom: "pool" top: "b"
        convolution_param { num_output: 32 kernel_size: 3 pad: 1 weight_filler { type: "msra" } } }
layer { name: "sum" type: "Eltwise" bottom: "pool" bottom: "b" top: "sum" }
%s
layer { name: "out" type: "Convolution" bottom: "sum" top: "out"
        convolution_param { num_output: 5 kernel_size: 1 weight_filler { type: "msra" } } }
"""
UNFUSED_IN_PLACE = """
layer { name: "cube" type: "Power" bottom: "sum" top: "sum" power_param { power: 3 } }
layer { name: "twice" type: "Power" bottom: "sum" top: "sum" power_param { scale: 2 } }
"""


def build(middle=""):
    caffe_py.set_random_seed(1)
    return caffe_py.Net(parse_net(NET % middle))


def picture(seed, shape=(1, 8, 40, 36)):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def one_by_one(net, x):
    net.blobs["data"].reshape(*x.shape)
    net.blobs["data"].data[...] = x
    net._forward(0, len(net.layers) - 1)
    return {name: blob.data.copy() for name, blob in net.blobs.items()}


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * abs(expected).max())


@pytest.fixture(params=["", UNFUSED_IN_PLACE], ids=["fused", "interrupted"])
def nets(request):
    return build(request.param), build(request.param)


def test_the_pass_is_fused():
    net = build()
    net.layer_dict["relu"].forward = net.layer_dict["b"].forward = None
    assert_close(net.forward(data=picture(0))["out"], one_by_one(build(), picture(0))["out"])


def test_any_blob_can_be_read_pass_after_pass(nets):
    net, twin = nets
    for seed in range(4):
        net.forward(data=picture(seed))
        for name, expected in one_by_one(twin, picture(seed)).items():
            assert_close(net.blobs[name].data, expected)


@pytest.mark.parametrize("through_old_views", [False, True])
def test_blobs_are_of_the_pass_although_input_and_weights_changed_since(nets, through_old_views):
    net, twin = nets

    def views():
        return net.blobs["data"].data, net.params["a"][0].data, net.params["b"][1].data

    old = views() if through_old_views else None
    net.forward(data=picture(0))
    for view in old or views():
        view[...] = 7
    expected = one_by_one(twin, picture(0))
    for name in ("b", "a", "pool", "sum", "out"):
        assert_close(net.blobs[name].data, expected[name])
    assert all((view == 7).all() for view in views())


def test_blobs_are_of_the_pass_although_the_input_was_resized_since(nets):
    net, twin = nets
    net.forward(data=picture(0))
    net.blobs["data"].reshape(2, 8, 50, 50)
    assert_close(net.blobs["a"].data, one_by_one(twin, picture(0))["a"])
    assert net.blobs["data"].data.shape == (2, 8, 50, 50)


@pytest.mark.parametrize("passes_before", [0, 1])
def test_an_earlier_view_shows_the_new_values(nets, passes_before):
    net, twin = nets
    for _ in range(passes_before):
        net.forward(data=picture(9))
    row = net.blobs["b"].data[0, 3]
    for seed in range(20):
        net.forward(data=picture(seed))
        assert_close(row, one_by_one(twin, picture(seed))["b"][0, 3])


@pytest.mark.parametrize("layer", ["a", "scale", "out"])
def test_a_changed_weight_counts_from_the_next_pass(nets, layer):
    net, twin = nets
    old_view = net.params[layer][0].data[2:4]
    for seed in range(3):
        net.forward(data=picture(seed))
    old_view *= 3
    twin.params[layer][0].data[2:4] *= 3
    assert_close(net.forward()["out"], one_by_one(twin, picture(2))["out"])
    del old_view
    for each in nets:
        each.params[layer][1].data[...] += 1
    assert_close(net.forward()["out"], one_by_one(twin, picture(2))["out"])


def test_weights_loaded_or_shared_after_a_pass_count(tmp_path):
    source, loading, sharing = build(), build(), build()
    source.params["b"][0].data[...] *= -2
    source.save(tmp_path / "w.caffemodel")
    loading.forward(data=picture(0))
    sharing.forward(data=picture(0))
    loading.copy_from(tmp_path / "w.caffemodel")
    sharing.share_with(source)
    assert_close(loading.forward()["out"], one_by_one(source, picture(0))["out"])
    assert_close(sharing.forward()["out"], one_by_one(source, picture(0))["out"])
    source.params["b"][0].data[...] = 1
    assert_close(sharing.forward()["out"], one_by_one(source, picture(0))["out"])


@pytest.mark.parametrize("calls_reshape", [False, True])
def test_the_input_can_be_resized(nets, calls_reshape):
    net, twin = nets
    for shape in [(1, 8, 40, 36), (3, 8, 21, 57), (1, 8, 2, 3), (3, 8, 21, 57), (1, 8, 40, 36)]:
        net.blobs["data"].reshape(*shape)
        if calls_reshape:
            net.reshape()
        expected = one_by_one(twin, picture(0, shape))
        assert_close(net.forward(data=picture(0, shape))["out"], expected["out"])
        assert net.blobs["b"].shape == expected["b"].shape


def test_a_partial_pass_continues_from_an_edited_blob(nets):
    one_by_one(nets[1], picture(0))
    nets[0].forward(data=picture(0))
    for net in nets:
        net.blobs["b"].data[:, :9] = 0
    found, expected = (net.forward(start="sum", end="out")["out"] for net in nets)
    assert_close(found, expected)


def test_passes_that_end_early_mix_with_whole_ones(nets):
    net, twin = nets
    twin._runs_fast = False
    rng = np.random.default_rng(0)
    for seed in range(60):
        end = rng.choice([None, "b", "b", "b", "b", "scale"])
        for each in nets:
            each.forward(data=picture(seed), end=end)
            if seed % 7 == 0:
                each.params["a"][0].data[seed % 32] *= -1
        for name in rng.choice(["a", "pool", "b", "sum", "out"], rng.integers(2)):
            assert_close(net.blobs[name].data, twin.blobs[name].data)


def test_a_repeated_early_end_is_fused():
    net = build()
    net.forward(data=picture(0), end="b")
    net.layer_dict["relu"].forward = None
    assert_close(net.forward(data=picture(1), end="b")["b"], one_by_one(build(), picture(1))["b"])


def test_backward_follows_forward(nets):
    one_by_one(nets[1], picture(0))
    nets[0].forward(data=picture(0))
    found, expected = (net.backward(out=picture(1, (1, 5, 20, 18)))["data"] for net in nets)
    assert_close(found, expected)
    assert_close(*(net.params["a"][0].diff for net in nets))


def fuses(net):
    calls = []
    net.forward_layers = lambda *span: calls.append(type(net).forward_layers(net, *span))
    net.forward(data=picture(0))
    del net.forward_layers
    return not calls


def test_fusion_pauses_only_while_every_pass_is_followed_by_backward():
    net, fused = build(), []
    for goes_backward in (True, False, True, True, True, False, False):
        fused.append(fuses(net))
        if goes_backward:
            net.backward()
    assert fused == [True, True, True, True, False, False, True]


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("layer", ["a", "relu", "b", "sum"])
def test_a_failed_read_can_be_repeated(nets, layer, error):
    net, twin = nets
    net.forward(data=picture(0))
    net.blobs["data"].data[...] = 7

    def fail(bottom, top):
        top[0].data[...] = 9
        raise error

    net.layer_dict[layer].forward = fail
    with pytest.raises((KeyboardInterrupt, caffe_py.CaffeError)):
        _ = net.blobs["b"].data
    del net.layer_dict[layer].forward
    expected = one_by_one(twin, picture(0))
    for name in ("b", "a", "pool", "sum", "out"):
        assert_close(net.blobs[name].data, expected[name])


def test_a_write_through_array_counts(nets):
    net, twin = nets
    old_view = net.params["a"][0].array
    net.forward(data=picture(0))
    old_view[...] *= 2
    net.params["b"][0].array[...] *= 3
    twin.params["a"][0].data[...] *= 2
    twin.params["b"][0].data[...] *= 3
    assert_close(net.forward()["out"], one_by_one(twin, picture(0))["out"])


def test_a_subclass_with_other_maths_is_not_fused_as_its_parent(make_net, monkeypatch):
    from caffe_layers.activations import Sigmoid

    class Halving:
        def function(self, x):
            return x / 2

    class Half(Sigmoid):
        function = Halving.function

    class Mixed(Halving, Sigmoid):
        pass

    class Alias(Sigmoid):
        """Adds nothing."""

    for kind, expected in ((Half, 3), (Mixed, 3), (Alias, 1 / (1 + np.exp(-6)))):
        monkeypatch.setitem(caffe_py.registry._factories, "Mine", kind)
        net = make_net("""input: "x" input_shape { dim: [1, 1, 4, 4] }
            layer { name: "y" type: "Mine" bottom: "x" top: "y" }""")
        np.testing.assert_allclose(net.forward(x=np.full((1, 1, 4, 4), 6))["y"], expected, 1e-6)
    assert Alias.describe is Sigmoid.describe


@pytest.mark.parametrize("phase", [caffe_py.TEST, caffe_py.TRAIN])
def test_memory_is_bounded_and_goes_with_the_net(make_net, monkeypatch, phase):
    monkeypatch.setattr("caffe_py.backends.workspace._PROGRAM_BYTES", 2 << 20)
    text = """input: "x" input_shape { dim: [1, 1, 9, 9] }
        layer { name: "y" type: "Convolution" bottom: "x" top: "y"
                convolution_param { num_output: 1 kernel_size: 3 } }"""
    make_net(text, phase).forward()
    tracemalloc.start()
    try:
        net, held = make_net(text, phase), []
        for side in range(400, 360, -1):
            net.blobs["x"].reshape(1, 1, side, side)
            net.forward()
            held.append(tracemalloc.get_traced_memory()[0])
        del net
        gc.collect()
        assert held[-1] - held[0] < 3 << 20
        assert tracemalloc.get_traced_memory()[0] < 400_000
    finally:
        tracemalloc.stop()


def test_writing_to_a_flattened_blob_changes_its_source(make_net):
    net = make_net("""
        layer { name: "x" type: "Input" top: "x"
                input_param { shape { dim: 1 dim: 2 dim: 1 dim: 2 } } }
        layer { name: "y" type: "Power" bottom: "x" top: "y" power_param { scale: 2 } }
        layer { name: "flat" type: "Flatten" bottom: "y" top: "flat" }
        layer { name: "relu" type: "ReLU" bottom: "flat" top: "flat" }
        layer { name: "z" type: "Power" bottom: "y" top: "z" power_param { shift: 1 } }""")
    outputs = net.forward(x=np.reshape([-1.0, 2, -3, 4], (1, 2, 1, 2)))
    assert outputs["z"].ravel().tolist() == [1, 5, 1, 9]
    assert net.blobs["y"].data.ravel().tolist() == [0, 4, 0, 8]


def test_nan_reaches_the_output_wherever_it_does_layer_by_layer():
    net, twin = build(), build()
    x = picture(0)
    for each in (net, twin):
        each.params["b"][0].data[3, 0, 1, 1] = np.nan
    found, expected = net.forward(data=x)["out"], one_by_one(twin, x)["out"]
    assert np.isnan(expected).any()
    assert np.isnan(found[np.isnan(expected)]).all()


def run_many(net, seed):
    return [net.forward(data=picture(seed))["out"].copy() for _ in range(30)]


def test_nets_run_in_threads():
    nets = [build() for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(run_many, nets, range(3)))
    for seed, outputs in enumerate(results):
        assert_close(outputs[0], one_by_one(build(), picture(seed))["out"])
        assert all(np.array_equal(output, outputs[0]) for output in outputs)


def test_threads_that_share_a_net_take_turns(nets):
    net, twin = nets

    def meddle(seed):
        rng = np.random.default_rng(seed)
        for _ in range(25):
            net.blobs["data"].reshape(1, 8, *rng.integers(4, 60, 2))
            net.blobs["data"].data[...] = 1
            net.forward(start="a" if rng.random() < 0.3 else None)
            assert np.isfinite(net.blobs["b"].data).all()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(meddle, range(3)))
    net.blobs["data"].reshape(1, 8, 40, 36)
    assert_close(net.forward(data=picture(0))["out"], one_by_one(twin, picture(0))["out"])


def test_a_reshape_waits_for_another_threads_pass():
    net, shapes = build(), []
    other = threading.Thread(target=net.blobs["data"].reshape, args=(1, 8, 9, 9))

    def watch(index):
        if index == 0:
            other.start()
            other.join(0.05)
        shapes.append(net.blobs["data"].shape)

    net.after_forward(watch)
    net.forward()
    other.join()
    assert set(shapes) == {(1, 8, 40, 36)}
    assert net.blobs["data"].shape == (1, 8, 9, 9)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_net_runs_in_a_forked_worker():
    net, context = build(), multiprocessing.get_context("fork")
    net.forward(data=picture(0))
    results = context.Queue()
    worker = context.Process(target=lambda: results.put(run_many(net, 1)[-1]))
    worker.start()
    assert_close(results.get(timeout=120), one_by_one(build(), picture(1))["out"])
    worker.join()


def test_a_net_runs_in_a_spawned_worker():
    code = f"""
import caffe_py, numpy
from caffe_py.formats.prototxt import parse_net
caffe_py.set_random_seed(1)
x = numpy.random.default_rng(0).standard_normal((1, 8, 40, 36), numpy.float32)
results.put(caffe_py.Net(parse_net({NET % ""!r})).forward(data=x)["out"].copy())"""
    context = multiprocessing.get_context("spawn")
    results = context.Queue()
    worker = context.Process(target=exec, args=(code, {"results": results}))
    worker.start()
    assert_close(results.get(timeout=120), one_by_one(build(), picture(0))["out"])
    worker.join()


def test_idle_threads_use_no_cpu():
    run_many(build(), 0)
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.1


def test_arithmetic_is_float32(make_net):
    """bfloat16, float16 and TF32 all round 1 + 2**-20 to 1."""
    net = make_net("""
        layer { name: "x" type: "Input" top: "x"
                input_param { shape { dim: 1 dim: 64 dim: 9 dim: 9 } } }
        layer { name: "y" type: "Convolution" bottom: "x" top: "y"
                convolution_param { num_output: 64 kernel_size: 1 } }""")
    net.params["y"][0].data[:, :, 0, 0] = np.eye(64) * (1 + 2**-20)
    y = net.forward(x=np.full((1, 64, 9, 9), 1 + 2**-20))["y"]
    assert y.dtype == np.float32
    assert (y == np.float32(1 + 2**-19)).all()


def test_sizes_that_recur_leave_every_blob_and_gradient_right(nets):
    net, twin = nets
    for seed, size in enumerate([(40, 36), (11, 14), (40, 36), (7, 50), (11, 14), (7, 50)]):
        x = picture(seed, (1, 8, *size))
        if seed == 4:
            net.params["a"][0].data[...] = twin.params["a"][0].data[...] = picture(9, (32, 8, 3, 3))
        net.blobs["data"].reshape(*x.shape)
        net.forward(data=x)
        expected = one_by_one(twin, x)
        assert {name: blob.shape for name, blob in net.blobs.items()} == {
            name: values.shape for name, values in expected.items()
        }
        assert_close(net.blobs["out"].data, expected["out"])
        if seed == 2:
            assert_close(net.blobs["a"].data, expected["a"])
    dy = picture(7, net.blobs["out"].shape)
    assert_close(net.backward(out=dy)["data"], twin.backward(out=dy)["data"])

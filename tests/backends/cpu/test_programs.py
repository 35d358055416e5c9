"""Random nets, as fused programs, against the layers' own float64 arithmetic."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import caffe_py
from caffe_py.formats.prototxt import parse_net
from caffe_py.maths import columns


class RandomNet:
    def __init__(self, seed, eps=0.01):
        self.eps = eps
        self.rng = np.random.default_rng(seed)
        self.layers = []
        shape = (self.pick(1, 1, 2), self.pick(1, 3, 16), self.pick(17, 24, 33), self.pick(18, 29))
        dims = " ".join(f"dim: {size}" for size in shape)
        top = self.add("Input", [], f"input_param {{ shape {{ {dims} }} }}")
        for _ in range(4):
            top = self.pick(*self.BLOCKS)(self, top)
        self.pick(*self.ENDINGS)(self, top)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def add(self, kind, bottoms, options="", top=None):
        name = f"{kind}{len(self.layers)}"
        links = " ".join(f'bottom: "{bottom}"' for bottom in bottoms)
        self.layers.append(
            f'layer {{ name: "{name}" type: "{kind}" {links} top: "{top or name}" {options} }}'
        )
        return top or name

    def build(self, **options):
        return caffe_py.Net(parse_net("\n".join(["force_backward: true", *self.layers])), **options)

    def shape(self, blob):
        return self.build().blobs[blob].shape

    def conv(self, x, outputs=None, kernel=None, options="", kind="Convolution"):
        outputs, kernel = outputs or self.pick(5, 16, 24, 32, 64), kernel or self.pick(1, 3, 3, 5)
        window = f"kernel_size: {kernel} pad: {kernel // 2} {options}"
        return self.add(kind, [x], f"convolution_param {{ num_output: {outputs} {window} }}")

    def dress(self, x):
        if self.pick(True, False):
            self.add("BatchNorm", [x], top=x)
            self.add("Scale", [x], "scale_param { bias_term: true }", top=x)
        kind, options = self.pick(
            ("ReLU", ""),
            ("ReLU", "relu_param { negative_slope: 0.1 }"),
            ("PReLU", ""),
            ("Clip", "clip_param { min: -0.5 max: 0.7 }"),
            ("Dropout", ""),
        )
        return self.add(kind, [x], options, top=self.pick(x, None) if kind != "Clip" else None)

    def plain(self, x):
        return self.dress(self.conv(x, options=self.pick("", "", "stride: 2")))

    def pooled(self, x):
        x = self.dress(self.conv(x, kernel=3))
        if min(self.shape(x)[2:]) < 3:
            return x
        window = self.pick("2 stride: 2", "2 stride: 2", "3 stride: 2", "3 stride: 1 pad: 1")
        method = self.pick("MAX", "MAX", "AVE")
        return self.add("Pooling", [x], f"pooling_param {{ pool: {method} kernel_size: {window} }}")

    def separable(self, x):
        channels = self.shape(x)[1]
        options = f"group: {channels} stride: {self.pick(1, 2)}"
        x = self.dress(self.conv(x, channels * self.pick(1, 1, 2), self.pick(3, 5), options))
        return self.dress(self.conv(x, kernel=1))

    def shuffled(self, x):
        x = self.dress(self.conv(self.conv(x, 24), self.pick(12, 32), options="group: 2"))
        return self.add("ShuffleChannel", [x], "shuffle_channel_param { group: 2 }")

    def residual(self, x):
        branch = self.conv(self.dress(self.conv(x)), self.shape(x)[1])
        options = self.pick("", "", "coeff: 2 coeff: -1", "operation: MAX", "operation: PROD")
        return self.dress(self.add("Eltwise", [x, branch], f"eltwise_param {{ {options} }}"))

    def inception(self, x):
        return self.add("Concat", [self.dress(self.conv(x)) for _ in range(3)])

    def upsampled(self, x):
        if max(self.shape(x)[2:]) > 20:
            return self.plain(x)
        if self.pick(True, False):
            return self.add("Upsample", [x], "upsample_param { scale: 2 }")
        x = self.conv(x, 6, self.pick(3, 4), f"stride: {self.pick(1, 2, 3)}", "Deconvolution")
        return self.dress(x)

    def pointwise(self, x):
        kind, options = self.pick(
            ("Sigmoid", ""),
            ("TanH", ""),
            ("LRN", "lrn_param { local_size: 3 alpha: 0.5 }"),
            ("LRN", "lrn_param { local_size: 3 alpha: 0.5 norm_region: WITHIN_CHANNEL }"),
            (
                "Normalize",
                f"norm_param {{ across_spatial: false channel_shared: false eps: {self.eps} }}",
            ),
            ("Softmax", f"softmax_param {{ axis: {self.pick(1, 2, 3)} }}"),
            ("Scale", "scale_param { bias_term: true }"),
            ("ELU", ""),
            ("Power", "power_param { power: 3 }"),
            ("Tile", f"tile_param {{ axis: {self.pick(1, -1)} tiles: 2 }}"),
            ("Interp", "interp_param { height: 19 width: 14 }"),
        )
        return self.dress(self.add(kind, [x], options))

    def heads(self, x):
        flat = []
        for outputs in (8, 6):
            order = "permute_param { order: 0 order: 2 order: 3 order: 1 }"
            flat.append(
                self.add("Flatten", [self.add("Permute", [self.conv(x, outputs, 3)], order)])
            )
        shape = "reshape_param { shape { dim: 0 dim: -1 dim: 2 } }"
        scores = self.add("Reshape", [self.add("Concat", flat)], shape)
        self.add(
            *self.pick(("Sigmoid", [scores]), ("Softmax", [scores], "softmax_param { axis: 2 }"))
        )

    def classifier(self, x):
        x = self.dress(self.add("InnerProduct", [x], "inner_product_param { num_output: 21 }"))
        self.add("Softmax", [x])

    def excitation(self, x):
        means = self.add("Pooling", [x], "pooling_param { pool: AVE global_pooling: true }")
        gates = self.add("Sigmoid", [self.add("Flatten", [means])])
        self.add("Scale", [x, gates], "scale_param { axis: 0 }")

    BLOCKS = (plain, pooled, separable, shuffled, residual, inception, upsampled, pointwise)
    ENDINGS = (heads, classifier, excitation, plain)


def random_weights(net, rng):
    weights = {}
    for name, blobs in net.params.items():
        for index, blob in enumerate(blobs):
            values = rng.uniform(0.5, 1.5, blob.shape)
            if blob.ndim > 1:
                # Unit gain: a Clip of values in the hundreds would show float32's own rounding.
                values = (values - 1) * np.sqrt(12 * blob.shape[0] / blob.count)
            weights[name, index] = values.astype(np.float32)
    return weights


def fill(net, weights):
    for (name, index), values in weights.items():
        net.params[name][index].data[...] = values


def check_random_net(seed):
    random = RandomNet(seed)
    fast, exact = random.build(), random.build(dtype=np.float64)
    weights = random_weights(fast, random.rng)
    fill(fast, weights)
    fill(exact, weights)
    (name,) = fast.inputs
    x = random.rng.standard_normal(fast.blobs[name].shape, np.float32)
    found, expected = fast.forward(**{name: x}), exact.forward(**{name: x})
    for output, values in expected.items():
        np.testing.assert_allclose(
            found[output], values, rtol=0, atol=5e-5 * abs(values).max() + 1e-7
        )


@pytest.mark.parametrize("seed", range(60))
def test_random_net(seed):
    check_random_net(seed)


def with_blank_regions(x, rng):
    x[:, :, : rng.integers(6, 12)] = x[:, :, :, -rng.integers(6, 12) :] = 0
    return x


def constant(x, rng):
    return np.broadcast_to(x[:, :, :1, :1], x.shape)


def sparse(x, rng):
    return x * (rng.random(x.shape) < 0.01 / x.shape[1])


SHIFTS = {"Convolution": 1, "Deconvolution": 1, "InnerProduct": 1, "Scale": 1, "BatchNorm": 0}


def make_hollow(net, weights, rng, zero_biases):
    """Kill some filters, leave some channels unread, and perhaps zero all that is added."""
    for (name, index), values in weights.items():
        if values.ndim == 4 and min(values.shape[:2]) > 4:
            values[rng.random(len(values)) < 0.2] = values[:, rng.integers(values.shape[1])] = 0
        if zero_biases and SHIFTS.get(net.layer_dict[name].type) == index:
            values[...] = 0


def both_ways(net, weights, x):
    """The outputs of a whole pass, then every blob, and every gradient."""
    fill(net, weights)
    found = {("output", name): y.copy() for name, y in net.forward(Input0=x).items()}
    found |= {("blob", name): blob.data.copy() for name, blob in net.blobs.items()}
    net.clear_param_diffs()
    rng = np.random.default_rng(0)
    dy = {name: rng.standard_normal(net.blobs[name].shape, np.float32) for name in net.outputs}
    for gradient in dy.values():
        gradient[..., : gradient.shape[-1] // 2] = 0
    found["gradient", "Input0"] = net.backward(**dy)["Input0"].copy()
    return found | {key: net.params[key[0]][key[1]].diff.copy() for key in weights}


def convolve_with_ties(x, weights, bias, window, groups, y):
    """Equal windows are multiplied once. Some BLAS kernels round them by their place."""
    windows = np.moveaxis(columns.unfold(x, window), 0, 2).reshape(groups, weights[0].size, -1)
    for group, filters in enumerate(weights.reshape(groups, -1, weights[0].size)):
        places = {}
        order = [
            places.setdefault(each.tobytes(), i) for i, each in enumerate(windows[group].T + 0)
        ]
        product = (filters @ windows[group])[:, order].reshape(-1, len(y), *y.shape[2:])
        y[:, group * len(filters) : (group + 1) * len(filters)] = product.swapaxes(0, 1)
    y += 0 if bias is None else bias[:, None, None]


@pytest.mark.parametrize("draw", [with_blank_regions, constant, sparse])
@pytest.mark.parametrize("seed", range(100, 124))
def test_random_net_on_hollow_input(seed, draw, monkeypatch):
    monkeypatch.setattr(columns.convolve, "body", convolve_with_ties)
    random = RandomNet(seed, eps=1e-10)
    fast, exact, rng = random.build(), random.build(dtype=np.float64), random.rng
    weights = random_weights(fast, rng)
    make_hollow(fast, weights, rng, zero_biases=seed % 3 > 0)
    x = draw(rng.standard_normal(fast.blobs["Input0"].shape, np.float32), rng)
    found, expected = both_ways(fast, weights, x), both_ways(exact, weights, x)
    # Nudging the weights both ways shows where float32 may fall on the other side of a kink.
    nudges = {key: 3e-6 * rng.standard_normal(w.shape) * w for key, w in weights.items()}
    nudged = [
        both_ways(exact, {key: w + sign * nudges[key] for key, w in weights.items()}, x)
        for sign in (1, -1)
    ]
    for key, values in expected.items():
        doubt = sum(abs(other[key] - values) for other in nudged)
        assert not found[key][(values == 0) & (doubt == 0)].any(), key
        assert (abs(found[key] - values) <= 5e-5 * abs(values).max() + 1e-7 + doubt).all(), key


@pytest.mark.parametrize("spoiled", [False, True])
def test_a_large_inner_product_of_one_sample_with_zeros(make_net, rng, spoiled):
    net = make_net("""
        input: "x" input_shape { dim: [1, 20, 10, 10] }
        layer { name: "r" type: "ReLU" bottom: "x" top: "r" }
        layer { name: "y" type: "InnerProduct" bottom: "r" top: "y" inner_product_param {
            num_output: 1100 weight_filler { type: "xavier" } bias_filler { type: "uniform" } } }
        layer { name: "p" type: "PReLU" bottom: "y" top: "y" }""")
    x = rng.standard_normal((1, 20, 10, 10), np.float32)
    weights, bias = (blob.data for blob in net.params["y"])
    if spoiled:
        weights[700, x.argmin()] = np.nan
    y = weights.astype(float) @ np.maximum(x, 0).ravel() + bias
    np.testing.assert_allclose(net.forward(x=x)["y"][0], np.maximum(y, y / 4), rtol=0, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("lanes", "registers"), [(4, 32), (8, 16), (16, 32)])
def test_other_vector_widths(lanes, registers, tmp_path):
    """NEON's, AVX2's and AVX-512's tiles. LLVM splits or joins vectors to fit this CPU."""
    script = (
        f"from caffe_py.backends.cpu import target\n"
        f"target.LANES, target.REGISTERS, target.HAS_BFLOAT16 = {lanes}, {registers}, False\n"
        "from caffe_py.backends.cpu import tasks\n"
        "tasks.compile_alongside = id  # it would compile for this CPU\n"
        "import test_programs\n"
        "for seed in range(40): test_programs.check_random_net(seed)"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, env=environment, check=True
    )

"""Mistakes that porters make. Each changes one layer of a draft, and may say by how much."""

from dataclasses import dataclass, field

import numpy as np

from caffe_py.proto.caffe_pb2 import LayerParameter, NetParameter, PoolingParameter

FAULTS = {}
"""By name: the function, and which layers it can strike."""
WEIGHTED = ("Convolution", "InnerProduct")


@dataclass
class Draft:
    """A model on its way to becoming a port."""

    param: NetParameter
    weights: dict
    """Each layer's arrays."""
    heads: list
    shifted: list = field(default_factory=list)
    """Layers that pad one side only, which a prototxt cannot say."""

    def rescale(self, blob, **power_param):
        """Add a step in place, after the last that writes `blob`."""
        writers = [i for i, layer in enumerate(self.param.layer) if blob in layer.top]
        step = LayerParameter(
            name="slip", type="Power", bottom=[blob], top=[blob], power_param=power_param
        )
        self.param.layer.insert(writers[-1] + 1, step)


def plant(draft, rng):
    """Plant a fault of any kind that fits the model, at any place. Returns what was done."""
    places = {
        name: [layer for layer in draft.param.layer if fits(draft, layer)]
        for name, (_, fits) in FAULTS.items()
    }
    name = _pick(rng, *(name for name in places if places[name]))
    layer = _pick(rng, *places[name])
    size = FAULTS[name][0](draft, layer, rng)
    return f"{name} at {layer.name}" + ("" if size is None else f" ({size})")


def fault(*types, when=lambda draft, layer: True):
    def register(function):
        def fits(draft, layer):
            return (not types or layer.type in types) and when(draft, layer)

        FAULTS[function.__name__] = function, fits
        return function

    return register


def _pick(rng, *options):
    return options[rng.integers(len(options))]


def _has_bias(draft, layer):
    return len(draft.weights[layer.name]) == 2


def _has_window(draft, layer):
    return layer.type == "Pooling" or draft.weights[layer.name][0].shape[-1] > 1


def _reads_input(draft, layer):
    return draft.param.layer[0].top[0] in layer.bottom


def _writes_head(draft, layer):
    return layer.top[0] in draft.heads


@fault(*WEIGHTED, "Scale", when=_has_bias)
def lost_bias(draft, layer, rng):
    draft.weights[layer.name][1][...] = 0


@fault(*WEIGHTED)
def scaled_weights(draft, layer, rng):
    factor = _pick(rng, 0.5, 0.9, 1.01, 1.05, 1.25, 2)
    draft.weights[layer.name][0] *= factor
    return factor


@fault(*WEIGHTED)
def coarse_weights(draft, layer, rng):
    weights, bits = draft.weights[layer.name][0], _pick(rng, 3, 4, 6, 8)
    step = np.abs(weights).max() / 2 ** (bits - 1)
    weights[...] = np.round(weights / step) * step
    return f"{bits} bits"


@fault("Convolution", when=_has_window)
def transposed_kernels(draft, layer, rng):
    kernels = draft.weights[layer.name][0]
    kernels[...] = kernels.swapaxes(2, 3).reshape(kernels.shape)


@fault("Convolution", when=_has_window)
def flipped_kernels(draft, layer, rng):
    kernels = draft.weights[layer.name][0]
    kernels[...] = kernels[..., ::-1, ::-1]


@fault(*WEIGHTED)
def weights_in_another_layout(draft, layer, rng):
    weights = draft.weights[layer.name][0]
    weights[...] = np.moveaxis(weights, 1, -1 if weights.ndim > 2 else 0).reshape(weights.shape)


@fault(*WEIGHTED)
def swapped_channels(draft, layer, rng):
    pair = rng.choice(len(draft.weights[layer.name][0]), 2, replace=False)
    for array in draft.weights[layer.name]:
        array[pair] = array[pair[::-1]]
    return pair


@fault(*WEIGHTED, "Scale")
def dead_last_channels(draft, layer, rng):
    count = _pick(rng, 1, 1, 2, 4)
    for array in draft.weights[layer.name]:
        array[-count:] = 0
    return count


@fault(*WEIGHTED, "Scale")
def wrong_weak_channel(draft, layer, rng):
    weights = draft.weights[layer.name][0]
    by_size = np.argsort(np.abs(weights).reshape(len(weights), -1).sum(axis=1))
    channel, factor = by_size[len(weights) // 10], _pick(rng, -1, 0, 2)
    weights[channel] *= factor
    return f"{channel} times {factor}"


@fault("Convolution", "Pooling", when=_has_window)
def shifted_padding(draft, layer, rng):
    draft.shifted.append(layer.name)


@fault("Pooling")
def other_pooling(draft, layer, rng):
    is_max = layer.pooling_param.pool == PoolingParameter.MAX
    layer.pooling_param.pool = PoolingParameter.AVE if is_max else PoolingParameter.MAX


@fault("Pooling")
def floor_for_ceil(draft, layer, rng):
    layer.pooling_param.round_mode = PoolingParameter.FLOOR


@fault("ReLU")
def lost_relu(draft, layer, rng):
    layer.relu_param.negative_slope = 1


@fault("ReLU")
def other_leak(draft, layer, rng):
    leaks = {0, 0.01, 0.1, 0.2} - {round(layer.relu_param.negative_slope, 3)}
    layer.relu_param.negative_slope = leak = _pick(rng, *sorted(leaks))
    return leak


@fault("PReLU")
def one_slope(draft, layer, rng):
    slopes = draft.weights[layer.name][0]
    slopes[...] = slope = _pick(rng, 0, 0.25, slopes[0])
    return slope


@fault("BatchNorm")
def other_eps(draft, layer, rng):
    layer.batch_norm_param.eps = eps = _pick(rng, 1e-4, 1e-3, 1e-2)
    return eps


@fault("BatchNorm", when=lambda draft, layer: draft.weights[layer.name][2] != 1)
def lost_scale_factor(draft, layer, rng):
    draft.weights[layer.name][2][...] = 1


@fault("BatchNorm")
def lost_batch_mean(draft, layer, rng):
    draft.weights[layer.name][0][...] = 0


@fault("Normalize")
def normalize_without_scale(draft, layer, rng):
    scales = draft.weights[layer.name][0]
    scales[...] = scale = _pick(rng, 1, scales.flat[0])
    return scale


@fault("Eltwise")
def weighted_sum(draft, layer, rng):
    layer.eltwise_param.coeff[:] = _pick(rng, (1, 0), (0, 1), (0.5, 0.5))
    return layer.eltwise_param.coeff


@fault("Concat", when=lambda draft, layer: len(layer.bottom) > 1)
def reversed_concat(draft, layer, rng):
    layer.bottom.reverse()


@fault("Permute")
def wrong_permute(draft, layer, rng):
    layer.permute_param.order[:] = order = _pick(rng, (0, 1, 2, 3), (0, 3, 2, 1))
    return order


@fault("Softmax")
def wrong_softmax_axis(draft, layer, rng):
    layer.softmax_param.axis -= 1


@fault("Convolution", when=_reads_input)
def rgb_for_bgr(draft, layer, rng):
    kernels = draft.weights[layer.name][0]
    kernels[...] = kernels[:, ::-1]


@fault("Input")
def wrong_input_scale(draft, layer, rng):
    scale = _pick(rng, 1 / 255, 0.5, 255 / 256, 0.017 * 64, 2)
    draft.rescale(layer.top[0], scale=scale)
    return f"{scale:.4g}"


@fault(when=_writes_head)
def scaled_head(draft, layer, rng):
    scale = _pick(rng, 0, 0.5, 1.1, 2)
    draft.rescale(layer.top[0], scale=scale)
    return scale


@fault("PriorBox")
def wrong_priors(draft, layer, rng):
    param, what = layer.prior_box_param, _pick(rng, "offset", "clip", "size")
    if what == "offset":
        param.offset = 0
    elif what == "clip":
        param.clip = not param.clip
    else:
        param.min_size[0] *= 0.9
    return what


@fault("PriorBox")
def wrong_variances(draft, layer, rng):
    layer.prior_box_param.variance[:] = _pick(rng, [0.1], [0.2, 0.2, 0.1, 0.1], [1])
    return layer.prior_box_param.variance


@fault("DetectionOutput")
def wrong_overlap_limit(draft, layer, rng):
    factor = _pick(rng, 0.5, 1.3, 2)
    layer.detection_output_param.nms_param.nms_threshold *= factor
    return f"times {factor}"


@fault("DetectionOutput")
def wrong_score_limit(draft, layer, rng):
    layer.detection_output_param.confidence_threshold = limit = _pick(rng, 0.05, 0.25, 0.5)
    return limit


@fault("DetectionOutput")
def wrong_box_coding(draft, layer, rng):
    if rng.random() < 0.5:
        layer.detection_output_param.variance_encoded_in_target = True
        return "no variances"
    layer.detection_output_param.code_type = "CORNER"
    return "corners"

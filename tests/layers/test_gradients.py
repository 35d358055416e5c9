import numpy as np
import pytest

import caffe_py
from caffe_py.testing import check_gradient

_rng = np.random.default_rng(1)


def normal(*shape):
    return _rng.standard_normal(shape)


def labels(classes, *shape):
    return _rng.integers(classes, size=shape)


def case(kind, settings, *bottoms, **options):
    return pytest.param(f'type: "{kind}" {settings}', bottoms, options, id=f"{kind} {settings}")


X, Y, Z = normal(3, 2, 4, 5, 6)
POSITIVE = np.abs(X) + 0.1
SCORES, CONT = normal(5, 4), np.array([[0, 0], [1, 1], [1, 0], [1, 1]])
CONVOLUTION = "convolution_param { num_output: 6 group: 2 kernel_size: 3 stride: 2 pad: 1 }"

ALSO_IN_PLACE = [
    *(case(kind, "", X) for kind in ("Sigmoid", "TanH", "BNLL", "Softmax", "Threshold", "MVN")),
    case("ReLU", "", np.round(X), kinks=[0]),
    case("ReLU", "relu_param { negative_slope: -0.3 }", X),
    case("ReLU6", "relu6_param { negative_slope: 0.1 }", 6 * X),
    case("PReLU", "", X),
    case("PReLU", "prelu_param { channel_shared: true }", X),
    case("AbsVal", "", X),
    case("ELU", "elu_param { alpha: 0.5 }", X),
    case("Mish", "", X),
    case("Swish", "swish_param { beta: 1.5 }", X),
    case("Clip", "clip_param { min: -0.5 max: 1 }", X),
    case("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }", X),
    case("Log", "log_param { base: 10 scale: 2 shift: 1 }", POSITIVE),
    case("Power", "power_param { power: 0.7 scale: 2 shift: 1 }", POSITIVE),
    case("Power", "power_param { power: 3 }", np.round(X)),
    case("Dropout", "", X),
    case("Dropout", "dropout_param { scale_train: false }", X, phase=caffe_py.TEST),
    case("BatchNorm", "", X),
    case("BatchNorm", "", normal(7)),
    case("BatchNorm", "batch_norm_param { use_global_stats: true }", X),
    case("BN", "bn_param { bn_mode: LEARN }", X),
    case("BN", "bn_param { bn_mode: INFERENCE }", X),
    case("BN", "bn_param { frozen: false }", X),
    case("BN", "bn_param { frozen: true }", X),
    case("MVN", "mvn_param { across_channels: true normalize_variance: false }", X),
    case("LRN", "lrn_param { local_size: 3 k: 2 }", X),
    case("LRN", "lrn_param { beta: 0.6 }", X),
    case("LRN", "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }", X),
    case("Scale", "scale_param { bias_term: true }", X[:1]),
    case("Scale", "scale_param { num_axes: 0 }", X),
    case("Scale", "scale_param { axis: 0 bias_term: true }", X, normal(2, 4)),
    case("Bias", "bias_param { axis: 2 num_axes: -1 }", X),
    case("Bias", "", X, normal(4)),
    case("Eltwise", "eltwise_param { coeff: [2, -1, 0.5] }", X, Y, Z),
    case("Eltwise", "eltwise_param { operation: PROD }", X, Y, Z),
    case("Eltwise", "eltwise_param { operation: PROD stable_prod_grad: false }", X, Y),
    case("Eltwise", "eltwise_param { operation: MAX }", X, Y, Z),
    case("ShuffleChannel", "shuffle_channel_param { group: 2 }", normal(2, 6, 2, 2)),
]

OTHERS = [
    case("Convolution", CONVOLUTION, X),
    case("Convolution", CONVOLUTION, normal(2, 2, 3, 4, 3)),
    case("Convolution", "convolution_param { num_output: 2 kernel_size: 2 dilation: 2 }", X),
    case("Deconvolution", CONVOLUTION, X),
    case("Im2col", "convolution_param { kernel_size: 3 stride: 2 pad: 1 }", X),
    *(
        case("Pooling", f"pooling_param {{ pool: {method} kernel_size: 3 stride: 2 pad: 1 }}", X)
        for method in ("MAX", "AVE", "AVE_EXC_PAD")
    ),
    *(
        case("Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 3 }", POSITIVE, phase=phase)
        for phase in (caffe_py.TRAIN, caffe_py.TEST)
    ),
    case("SPP", "spp_param { pyramid_height: 2 }", X),
    case("SPP", "spp_param { pyramid_height: 2 pool: AVE }", X),
    case("InnerProduct", "inner_product_param { num_output: 3 }", X),
    case("InnerProduct", "inner_product_param { num_output: 3 axis: 2 transpose: true }", X),
    case("Embed", "embed_param { num_output: 3 input_dim: 4 }", labels(4, 3, 5)),
    case("Parameter", "parameter_param { shape { dim: [2, 3] } }"),
    case("Axpy", "", normal(2, 4, 1, 1), X, Y),
    case("Concat", "concat_param { axis: -2 }", X, Y[:, :, :2]),
    case("Concat", "", X),
    case("Slice", "slice_param { axis: 3 slice_point: [1, 4] }", X, tops=3),
    case("Split", "", X, tops=2),
    case("Flatten", "", X),
    case("Reshape", "reshape_param { shape { dim: [0, -1, 3] } }", X),
    case("Crop", "crop_param { offset: [1, 2] }", X, normal(1, 1, 3, 3)),
    case("Tile", "tile_param { axis: 2 tiles: 3 }", X),
    case("Silence", "", X, tops=0),
    *(
        case("Reduction", f"reduction_param {{ operation: {operation} axis: 2 coeff: 2 }}", X)
        for operation in ("SUM", "ASUM", "SUMSQ", "MEAN")
    ),
    case("BatchReindex", "", SCORES, [4, 0, 0, 2]),
    case("Filter", "", SCORES, normal(5), [1, 0, 0, 2, 1], tops=2),
    case("Upsample", "upsample_param { scale: 3 }", X),
    case("Upsample", "", normal(1, 1, 2, 2), [[[[0, 7], [9, 14]]]]),
    case("Interp", "interp_param { height: 9 width: 4 pad_beg: -1 }", X),
    *(
        case(kind, "recurrent_param { num_output: 3 }", normal(4, 2, 5), CONT, *static)
        for kind in ("LSTM", "RNN")
        for static in ([], [normal(2, 2, 2)])
    ),
    case("LSTMUnit", "", normal(1, 2, 3), normal(1, 2, 12), [[1, 0]], tops=2),
    case("SoftmaxWithLoss", "loss_param { ignore_label: 1 }", X, labels(4, 2, 5, 6)),
    case("InfogainLoss", "loss_param { ignore_label: 1 }", X, labels(4, 2, 5, 6), normal(4, 4)),
    case("MultinomialLogisticLoss", "", np.abs(SCORES), labels(4, 5)),
    case("HingeLoss", "", SCORES, labels(4, 5)),
    case("HingeLoss", "hinge_loss_param { norm: L2 }", SCORES, labels(4, 5)),
    case("SigmoidCrossEntropyLoss", "loss_param { ignore_label: 2 }", SCORES, labels(3, 5, 4)),
    case("EuclideanLoss", "", X, Y),
    *(
        # Caffe adds 1e-4 to the distance that it divides by.
        case("ContrastiveLoss", settings, SCORES, normal(5, 4), [0, 1, 0, 0, 1], tolerance=allowed)
        for settings, allowed in [
            ("contrastive_loss_param { margin: 4 }", 1e-4),
            ("contrastive_loss_param { margin: 9 legacy_version: true }", 1e-6),
        ]
    ),
]


@pytest.mark.parametrize(("layer", "bottoms", "options"), ALSO_IN_PLACE + OTHERS)
def test_gradient(layer, bottoms, options):
    check_gradient(layer, *bottoms, **options)


@pytest.mark.parametrize(("layer", "bottoms", "options"), ALSO_IN_PLACE)
def test_gradient_in_place(layer, bottoms, options):
    check_gradient(layer, *bottoms, in_place=True, **options)


@pytest.mark.parametrize(
    "backward",
    [
        lambda self, top, flags, bottom: setattr(bottom[0], "grad", 1.001 * top[0].grad),
        lambda self, top, flags, bottom: setattr(bottom[0], "grad", bottom[0].grad + top[0].grad),
        lambda self, top, flags, bottom: setattr(bottom[0], "grad", np.nan),
    ],
    ids=["slightly off", "adds to the bottom", "NaN"],
)
def test_a_wrong_gradient_fails(monkeypatch, backward):
    monkeypatch.setattr("caffe_layers.activations.Power.backward", backward)
    with pytest.raises(AssertionError, match="gradient of bottom 0 is wrong"):
        check_gradient('type: "Power"', X)


def test_checking_nothing_fails():
    with pytest.raises(AssertionError, match="no gradient to check"):
        check_gradient('type: "ArgMax"', X)

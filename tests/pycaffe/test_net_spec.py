import copy

import numpy as np
import pytest
from google.protobuf import text_format

import caffe
from caffe import coord_map, draw, model_libs
from caffe import layers as L
from caffe import params as P
from caffe.proto import caffe_pb2


def with_input(size):
    spec = caffe.NetSpec()
    spec.data = L.Input(shape={"dim": [1, 3, size, size]})
    return spec


def test_names_settings_and_order():
    spec = with_input(8)
    pooled = L.Pooling(spec.data, kernel_size=2, pool=P.Pooling.AVE)
    spec.relu = L.ReLU(pooled, in_place=True, include={"phase": caffe.TEST})
    spec.quiet = L.Silence(spec.relu, ntop=0)
    expected = """
    layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [1, 3, 8, 8] } } }
    layer { name: "Pooling1" type: "Pooling" bottom: "data" top: "Pooling1"
            pooling_param { kernel_size: 2 pool: AVE } }
    layer { name: "relu" type: "ReLU" bottom: "Pooling1" top: "Pooling1" include { phase: TEST } }
    layer { name: "quiet" type: "Silence" bottom: "Pooling1" }
    """
    assert copy.deepcopy(spec).to_proto() == text_format.Parse(expected, caffe_pb2.NetParameter())


def test_depth_is_not_limited_by_the_stack():
    top = L.Input()
    for _ in range(2000):
        top = L.ReLU(top)
    assert top.to_proto().layer[-1].name == "ReLU2000"


def test_mistakes_are_named():
    with pytest.raises(AttributeError, match='Did you mean "kernel_size"'):
        L.Pooling(kernelsize=2).to_proto()
    with pytest.raises(TypeError, match="ReLU input 0 is not a Top"):
        L.ReLU(L.Input(ntop=2))
    assert not hasattr(caffe.NetSpec(), "conv1")


def test_the_builders_give_ssd300():
    spec = with_input(300)
    model_libs.VGGNetBody(spec, "data", fully_conv=True, reduced=True, dilated=True, dropout=False)
    sources = ["conv4_3", "fc7"]
    for stage, width, pad in ((6, 256, 1), (7, 128, 1), (8, 128, 0), (9, 128, 0)):
        narrow, wide = f"conv{stage}_1", f"conv{stage}_2"
        model_libs.ConvBNLayer(spec, sources[-1], narrow, False, True, width, 1, 0, 1)
        model_libs.ConvBNLayer(spec, narrow, wide, False, True, 2 * width, 3, pad, 1 + pad)
        sources.append(wide)
    sizes = [30, 60, 111, 162, 213, 264, 315]
    model_libs.CreateMultiBoxHead(
        spec,
        num_classes=21,
        from_layers=sources,
        normalizations=[20] + [-1] * 5,
        use_batchnorm=False,
        min_sizes=sizes[:-1],
        max_sizes=sizes[1:],
        aspect_ratios=[2, [2, 3], [2, 3], [2, 3], 2, 2],
        kernel_size=3,
        pad=1,
    )
    net = caffe.Net(spec.to_proto())
    priors = 8732  # the SSD paper's
    assert net.blobs["mbox_conf"].shape == (1, priors * 21)
    assert net.blobs["mbox_priorbox"].shape == (1, 2, priors * 4)
    assert "conv4_3_norm_mbox_loc" in net.params


@pytest.mark.parametrize(
    ("body", "size", "convolutions", "blob", "shape"),
    [
        ("VGGNetBody", 224, 13, "pool5", (512, 7, 7)),
        ("ZFNetBody", 224, 5, "conv5", (256, 15, 15)),
        ("ResNet101Body", 224, 100 + 4, "res5c", (2048, 7, 7)),
        ("ResNet152Body", 224, 151 + 4, "res4b35", (1024, 14, 14)),
        ("InceptionV3Body", 299, 94, "mixed_10/join", (2048, 8, 8)),
    ],
)
def test_bodies(body, size, convolutions, blob, shape):
    net = caffe.Net(getattr(model_libs, body)(with_input(size), "data").to_proto())
    assert sum(layer.type == "Convolution" for layer in net.layers) == convolutions
    assert net.blobs[blob].shape[1:] == shape


def test_vgg_options():
    spec = model_libs.VGGNetBody(
        with_input(64), "data", need_fc=False, nopool=True, freeze_layers=["conv1_1"]
    )
    net = caffe.Net(spec.to_proto())
    assert net.blobs["conv5_3"].shape == (1, 512, 4, 4)
    assert [parameter.lr_mult for parameter in net.learnable[:4]] == [0, 0, 1, 2]


def test_crop_lines_up_a_padded_round_trip():
    spec = with_input(8)
    spec.conv = L.Convolution(spec.data, num_output=1, kernel_size=3, pad=10)
    spec.pool = L.Pooling(spec.conv, kernel_size=2, stride=2)
    spec.up = L.Deconvolution(spec.pool, convolution_param={"kernel_size": 4, "stride": 2})
    axis, scale, shift = coord_map.coord_map_from_to(spec.pool, spec.data)
    assert (axis, scale, shift) == (1, 2, 0.5 + 1 - 10)
    assert coord_map.crop(spec.up, spec.data).fn.params["crop_param"] == {"axis": 2, "offset": [10]}
    with pytest.raises(AssertionError, match="scales"):
        coord_map.crop(spec.pool, spec.data)
    with pytest.raises(RuntimeError, match="not connected"):
        coord_map.coord_map_from_to(L.InnerProduct(spec.pool), spec.data)


def test_drawing_keeps_names_as_text(tmp_path):
    spec = with_input(8)
    spec['a"]; evil [x="\\'] = L.Convolution(spec.data, num_output=7, kernel_size=[1, 3])
    spec.loss = L.EuclideanLoss(spec.data, spec.data, include={"phase": caffe.TRAIN})
    draw.draw_net_to_file(spec.to_proto(), tmp_path / "net.dot", phase=caffe.TEST)
    text = (tmp_path / "net.dot").read_text()
    assert r'"a\"]; evil [x=\"\\\n(Convolution)\nkernel size: 1x3\nstride: 1\npad: 0"' in text
    assert text.count("->") == 3


@pytest.fixture
def mean_colour_model(tmp_path):
    spec = caffe.NetSpec()
    spec.data = L.Input(shape={"dim": [3, 3, 8, 8]})
    spec.mean = L.Pooling(spec.data, pool=P.Pooling.AVE, global_pooling=True)
    spec.out = L.Flatten(spec.mean)
    paths = tmp_path / "deploy.prototxt", tmp_path / "weights.caffemodel"
    paths[0].write_text(str(spec.to_proto()))
    spec.unused = L.PReLU(spec.data)
    caffe.Net(spec.to_proto()).save(paths[1])
    return paths


def test_classifier(mean_colour_model, rng):
    images = rng.random((2, 10, 10, 3), np.float32)
    net = caffe.Classifier(*mean_colour_model, (10, 10), raw_scale=2, channel_swap=(2, 1, 0))
    corners = ((1, 1), (0, 0), (0, 2), (2, 0), (2, 2))
    means = [2 * images[:, y : y + 8, x : x + 8, ::-1].mean((1, 2)) for y, x in corners]
    np.testing.assert_allclose(net.predict(images, oversample=False), means[0], rtol=1e-5)
    np.testing.assert_allclose(net.predict(images), np.mean(means, 0), rtol=1e-5)


def test_detector_fills_context_outside_the_image_with_the_mean(mean_colour_model, tmp_path):
    image = tmp_path / "white.ppm"
    image.write_bytes(b"P6 40 40 255 " + b"\xff" * 4800)
    net = caffe.Detector(*mean_colour_model, mean=np.full(3, 55), raw_scale=255, context_pad=2)
    inside, corner = net.detect_windows([(image, np.array([[10, 10, 19, 19], [0, 0, 9, 9]]))])
    np.testing.assert_allclose(inside["prediction"], 200, rtol=1e-5)
    np.testing.assert_allclose(corner["prediction"], 200 * 36 / 64, rtol=1e-5)

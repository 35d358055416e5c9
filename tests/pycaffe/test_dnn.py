import cv2
import numpy as np
import pytest

from caffe_py import CaffeError, demo, dnn

SMALL = b"""
input: "data" input_shape { dim: 1 dim: 2 dim: 1 dim: 1 }
layer { name: "flip" type: "Power" bottom: "data" top: "data" power_param { scale: -1 } }
layer { name: "a" type: "Scale" bottom: "data" top: "y"
        scale_param { bias_term: true bias_filler { value: 9 } } }
layer { name: "a" type: "ReLU" bottom: "y" top: "y" }
layer { name: "side" type: "AbsVal" bottom: "data" top: "side" }
layer { name: "end" type: "Silence" bottom: "y" }
"""
CFG = b"""
[net]
width=8\nheight=6\nchannels=3
[convolutional]
filters=14\nsize=3\npad=1\nbatch_normalize=1\nactivation=leaky
[maxpool]
size=2\nstride=2
[region]
anchors=1,2,3,2\nclasses=2\nnum=2\nsoftmax=1
"""


@pytest.fixture(scope="module")
def ssd():
    return dnn.readNet(demo.WEIGHTS, demo.DEPLOY)


def test_the_usual_recipe_gives_caffes_rows_then_zeros(ssd):
    reference = np.load(demo.REFERENCE)
    ssd.setInput(reference["data"])
    found, expected = ssd.forward(), reference["detection_out"]
    count = expected.shape[2]
    room = ssd.caffe_net.layers[-1].layer_param.detection_output_param.keep_top_k
    assert found.shape == (1, 1, room, 7)
    np.testing.assert_allclose(found[:, :, :count], expected, atol=1e-4)
    assert not found[:, :, count:].any()


@pytest.mark.opencv4
def test_names_and_shapes_are_opencvs(ssd, tmp_path):
    stated = "detection_output_param { share_location: true background_label_id: 0"
    deploy = tmp_path / "deploy.prototxt"  # OpenCV has no defaults for these two
    deploy.write_text(demo.DEPLOY.read_text().replace("detection_output_param {", stated))
    peer = cv2.dnn.readNetFromCaffe(str(deploy), str(demo.WEIGHTS))
    assert ssd.getLayerNames() == peer.getLayerNames()
    assert ssd.getUnconnectedOutLayers().tolist() == peer.getUnconnectedOutLayers().tolist()
    blob = dnn.blobFromImages([cv2.imread(demo.IMAGE)] * 2, demo.SCALE, (64, 80), demo.MEAN)
    for net in (ssd, peer):
        net.setInput(blob)
    assert ssd.forward().shape == peer.forward().shape
    np.testing.assert_allclose(ssd.forward("mbox_loc"), peer.forward("mbox_loc"), atol=1e-3)


def test_a_layers_output_is_taken_before_in_place_layers():
    net = dnn.readNetFromCaffe(SMALL)
    assert net.getLayerNames() == ("flip", "a", "a_1", "side", "end")
    assert net.getUnconnectedOutLayersNames() == ("side", "end")
    net.getLayer(net.getLayerId("a")).blobs = [np.array([[2, 3]])]
    net.setInput(np.reshape([3, 0], (1, 2, 1, 1)), scalefactor=0.5, mean=(1, 2, 0, 0))
    after, before = net.forward(["a_1", "a"])
    assert net.forward().ravel().tolist() == net.forward("y").ravel().tolist() == [0, 3]
    assert (before.ravel().tolist(), after.ravel().tolist()) == ([-2, 3], [0, 3])


def test_a_convolution_is_named_after_its_top():
    layer = b"""layer { name: "c" type: "Convolution" bottom: "side" top: "map"
                        convolution_param { num_output: 1 kernel_size: 1 } }"""
    assert dnn.readNetFromCaffe(SMALL + layer).getLayerNames()[-1] == "map"


def test_misuse_is_named():
    net = dnn.readNetFromCaffe(SMALL)
    with pytest.raises(CaffeError, match="setInput"):
        net.forward()
    with pytest.raises(CaffeError, match='Did you mean "side"'):
        net.forward("sid")
    with pytest.raises(CaffeError, match=r"\(3,\)"):
        net.setParam("a", 0, np.ones(3))


@pytest.mark.opencv4
@pytest.mark.parametrize("batch", [1, 2])
def test_darknet_rows_are_opencvs(rng, batch):
    values = np.concatenate([rng.uniform(0.5, 1.5, 4 * 14), rng.normal(0, 0.3, 14 * 27)])
    weights = np.int32([0, 1, 0, 0]).tobytes() + np.float32(values).tobytes()
    buffers = [np.frombuffer(content, np.uint8) for content in (CFG, weights)]
    ours, peer = dnn.readNetFromDarknet(*buffers), cv2.dnn.readNetFromDarknet(*buffers)
    assert ours.getLayerNames() == ("conv_0", "bn_0", "leaky_1", "pool_1", "detection_out")
    blob = rng.random((batch, 3, 6, 8), np.float32)
    for net in (ours, peer):
        net.setInput(blob)
    found, expected = ours.forward(), peer.forward()
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)

import numpy as np
import pytest

from caffe_layers.rcnn.proposal_settings import Settings, read_settings
from caffe_py import TEST, TRAIN
from caffe_py.errors import DataError, ModelError, ShapeError, UnsupportedError
from caffe_py.proto.caffe_pb2 import LayerParameter


def python_layer(param_str, layer="ProposalLayer", phase=TEST, **fields):
    python = {"module": "rpn.proposal_layer", "layer": layer, "param_str": param_str}
    return LayerParameter(type="Python", python_param=python, phase=phase, **fields)


@pytest.mark.parametrize(
    "text",
    [
        "'feat_stride': 8 \n'scales': !!python/tuple [2, 4]\n'ratios': [0.5,1.5]",
        "{'feat_stride': 8, 'ratios': [0.5, 1.5], 'scales': [2, 4,]}",
        '{"feat_stride":8,"ratios":[0.5,1.5],"scales":[2,4]}',
        "feat_stride: 8  # conv4\r\nscales:\r\n  - 2\r\n  - 4\r\nratios: [.5, 1.5]\r\n",
    ],
)
def test_param_str_in_each_style(text):
    assert read_settings(python_layer(text)) == Settings(8, scales=(2, 4), ratios=(0.5, 1.5))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("'scale': [8]", 'Did you mean "scales"'),
        ("'feat_stride': [8, 16]", "Cannot read"),
        ("'feat_stride': int('8')", "Cannot read"),
        ("feat_stride 16", "Cannot read"),
        ("'ratios': [0]", "positive"),
        ("'scales': []", "positive"),
    ],
)
def test_bad_param_str(text, message):
    with pytest.raises(ModelError, match=message):
        read_settings(python_layer(text))


def test_other_classes_of_the_module_are_refused():
    with pytest.raises(UnsupportedError, match="ProposalLayer2"):
        read_settings(python_layer("", layer="ProposalLayer2"))


def test_training_keeps_more_unless_told_otherwise():
    settings = read_settings(python_layer("", phase=TRAIN, proposal_param={"post_nms_topn": 50}))
    assert (settings.pre_nms_topn, settings.post_nms_topn) == (12000, 50)


def test_both_forks_spellings_agree():
    opencv = {"base_size": 8, "scale": [32], "post_nms_topn": 9, "min_size": 4, "nms_thresh": 0.5}
    synopsys = {"anchor_base_size": 8, "anchor_scale": 1, "max_rois": 9, "rpn_min_size": 4}
    first, second = (
        read_settings(LayerParameter(type="Proposal", proposal_param=fields))
        for fields in (opencv, synopsys | {"rpn_nms_thresh": 0.5})
    )
    assert first == second != Settings(rounds_half_up=True)


def test_anchors():
    # Ratio ½ of a 16 x 16 box is 23 x 12, and its centre is 7.5.
    assert Settings().anchors()[[0, 4]].tolist() == [[-84, -40, 99, 55], [-120, -120, 135, 135]]


@pytest.fixture
def net(make_net):
    return make_net("""
        input: "scores" input_shape { dim: [1, 2, 1, 3] }
        input: "offsets" input_shape { dim: [1, 4, 1, 3] }
        input: "info" input_shape { dim: [1, 3] }
        layer { name: "rpn" type: "Proposal" bottom: ["scores", "offsets", "info"]
                top: ["rois", "best"] proposal_param { ratio: 1 scale: 1 } }""")


def test_proposals_are_clipped_and_come_best_first(net):
    net.blobs["scores"].data[0, 1] = [0.2, 0.9, 0.5]
    net.blobs["info"].data[...] = [100, 48, 1]
    out = net.forward()
    assert out["rois"].tolist() == [[0, 16, 0, 32, 16], [0, 32, 0, 47, 16], [0, 0, 0, 16, 16]]
    np.testing.assert_allclose(out["best"], [[0.9], [0.5], [0.2]])


def test_wild_offsets(net):
    net.blobs["info"].data[...] = [100, 48, 1]
    net.blobs["offsets"].data[0, 2, 0] = [np.nan, 1e30, -np.inf]
    assert net.forward()["rois"].tolist() == [[0, 0, 0, 47, 16]]
    net.blobs["offsets"].data[...] = np.nan
    assert net.forward()["rois"].shape == (0, 5)


def test_a_forgotten_image_size_is_named(net):
    with pytest.raises(DataError, match='"info" must hold'):
        net.forward()


def test_a_batch_is_refused(net):
    net.blobs["scores"].reshape(2, 2, 1, 3)
    with pytest.raises(ShapeError, match="One image"):
        net.reshape()

"""Layers that follow the fork which the rest of their file shows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from caffe_py import TRAIN
from caffe_py.errors import UnsupportedError
from caffe_py.proto.caffe_pb2 import NetParameter

# Layers of the other phase, so they are never built.
SSD = 'type: "PriorBox"'
SYNOPSYS = 'type: "ReLU" relu_param { relu6: true }'


@pytest.fixture
def beside(make_net):
    """beside(other layers, layer, **bottoms) is a net that has run the layer into "y"."""

    def run(others, layer, **bottoms):
        text = "force_backward: true\n"
        for name, values in bottoms.items():
            text += f'input: "{name}" input_shape {{ dim: {list(np.shape(values))} }}\n'
        text += f'layer {{ name: "it" bottom: {list(bottoms)} top: "y" {layer} }}\n'
        text += "".join(f"layer {{ {other} include {{ phase: TEST }} }}\n" for other in others)
        net = make_net(text, TRAIN)
        net.forward(**{name: np.float32(values) for name, values in bottoms.items()})
        return net

    return run


@pytest.mark.parametrize(
    ("others", "stated", "is_ssd"),
    [
        ([], "", False),
        ([], "fork: SSD", True),
        ([SSD], "", True),
        ([SSD], "fork: STANDARD", False),
        ([SSD, SYNOPSYS], "", False),
        (['type: "Normalize"'], "", True),
        (['type: "Data" transform_param { resize_param { height: 3 } }'], "", True),
        (['type: "Data" transform_param { crop_size: 3 }'], "", False),
    ],
)
def test_accuracy_of_constant_scores(beside, others, stated, is_ssd):
    net = beside(others, f'type: "Accuracy" {stated}', x=np.zeros((4, 3)), label=[2, 2, 2, 0])
    assert net.blobs["y"].data == (0.75 if is_ssd else 0)


@pytest.mark.parametrize("top_k", [1, 2, 3])
def test_ssds_accuracy_sorts_by_score_and_then_class(beside, rng, top_k):
    x, labels = rng.integers(0, 3, (40, 4, 2)), rng.integers(0, 4, (40, 2))
    net = beside([SSD], f'type: "Accuracy" accuracy_param {{ top_k: {top_k} }}', x=x, label=labels)
    hits = [
        label in sorted(range(4), key=lambda k: (x[i, k, j], k))[-top_k:]
        for (i, j), label in np.ndenumerate(labels)
    ]
    assert_allclose(net.blobs["y"].data, np.mean(hits))


@pytest.mark.parametrize(
    ("others", "tent"),
    [
        ([], [1 / 2, 1, 1 / 2]),
        ([SSD], [1, 0]),
        ([SSD], [1 / 4, 3 / 4, 3 / 4]),
        ([SSD], [1 / 4, 3 / 4, 3 / 4, 1 / 4]),
        ([SSD], [1 / 3, 2 / 3, 1, 2 / 3, 1 / 3, 0]),
    ],
)
def test_the_bilinear_filler(beside, others, tent, tmp_path):
    settings = f'num_output: 1 kernel_size: {len(tent)} weight_filler {{ type: "bilinear" }}'
    net = beside(others, f'type: "Deconvolution" convolution_param {{ {settings} }}', x=[[[[1]]]])
    assert_allclose(net.blobs["y"].data[0, 0], np.outer(tent, tent), atol=1e-7)
    net.save(tmp_path / "saved")
    assert "fork" not in str(NetParameter.FromString((tmp_path / "saved").read_bytes()))


INFOGAIN = {"p": [[0.5, 0.5], [0.25, 0]], "label": [0, 1], "gains": [[[[1, 2], [3, 0]]]]}


def test_ssds_infogain_takes_probabilities(beside):
    net = beside([SSD], 'type: "InfogainLoss" loss_param { normalization: NONE }', **INFOGAIN)
    assert_allclose(net.blobs["y"].data, (3 * np.log(2) + 3 * np.log(4)) / 2, rtol=1e-6)
    assert_allclose(net.backward()["p"], [[-1, -2], [-6, 0]])


def test_infogain_with_an_axis_is_bvlcs_in_any_net(beside):
    net = beside([SSD], 'type: "InfogainLoss" infogain_loss_param { axis: 1 }', **INFOGAIN)
    expected = (3 * np.log(2) + 3 * np.log(1 + np.exp(-0.25))) / 2
    assert_allclose(net.blobs["y"].data, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "other",
    [
        SYNOPSYS,
        'type: "Pooling" pooling_param { pool: AVE_EXC_PAD }',
        'type: "Proposal" proposal_param { max_rois: 5 }',
        'type: "BN" bn_param { icnet: true }',
    ],
)
def test_synopsyss_roi_align_is_refused(beside, other):
    layer = 'type: "ROIAlign" roi_align_param { pooled_h: 1 pooled_w: 1 %s }'
    bottoms = {"x": [[[[0, 2], [4, 6]]]], "rois": [[0, 0, 0, 1, 1]]}
    with pytest.raises(UnsupportedError, match="Synopsys"):
        beside([other], layer % "", **bottoms)
    assert beside([other], layer % "sampling_ratio: 2", **bottoms).blobs["y"].data == 3


@pytest.mark.parametrize(
    ("others", "order"), [([], [(1, 8), (1, 7), (0, 8)]), ([SYNOPSYS], [(1, 8), (0, 8), (1, 7)])]
)
def test_the_order_of_tied_proposals(beside, others, order):
    """Each is (cell, anchor). Anchors 7 and 8 reach 176 and 352 pixels down from the centre."""
    scores = np.zeros((1, 18, 1, 2))
    scores[0, 16:] = 1
    layer = 'type: "Proposal" proposal_param { feat_stride: 1000 }'
    net = beside(others, layer, x=scores, offsets=np.zeros((1, 36, 1, 2)), info=[[999, 9999, 1]])
    found = [(int(x2 > 1000), {184: 7, 360: 8}[y2]) for *_, x2, y2 in net.blobs["y"].data[:3]]
    assert found == order


@pytest.mark.parametrize(("others", "count"), [([], 0), ([SYNOPSYS], 1)])
def test_synopsys_keeps_the_last_proposal_however_small(beside, others, count):
    bottoms = {"x": np.ones((1, 18, 1, 1)), "offsets": np.zeros((1, 36, 1, 1)), "info": [[5, 5, 1]]}
    assert len(beside(others, 'type: "Proposal"', **bottoms).blobs["y"].data) == count

import numpy as np
import pytest
from numpy.testing import assert_allclose

from caffe_py.errors import DataError, ModelError, UnsupportedError

BOX = [0.25, 0.25, 0.75, 0.75]
LABELS = [[0, 1, 0, *BOX, 0], [0, 2, 0, 0.1, 0.5, 0.4, 0.9, 0], [1, 2, 0, *BOX, 0]]


@pytest.fixture
def loss_net(one_layer, draw_priors, rng):
    def make(settings="", labels=LABELS, classes=3, box_classes=1, **options):
        text = f'type: "MultiBoxLoss" multibox_loss_param {{ num_classes: {classes} {settings} }}'
        return one_layer(
            text,
            offsets=rng.standard_normal((2, 30 * box_classes * 4)),
            logits=rng.standard_normal((2, 30 * classes)),
            priors=draw_priors(30),
            labels=[[labels]],
            **options,
        )

    return make


@pytest.mark.parametrize(
    ("settings", "box_classes"),
    [
        ("code_type: CENTER_SIZE loc_weight: 2", 1),
        ("mining_type: HARD_EXAMPLE sample_size: 9 loc_loss_type: L2 bp_inside: true", 1),
        ("conf_loss_type: LOGISTIC background_label_id: 4294967295", 1),
        ("conf_loss_type: LOGISTIC mining_type: NONE", 1),
        ("share_location: false use_prior_for_matching: false mining_type: NONE", 3),
    ],
)
def test_gradient_along_a_random_direction(loss_net, rng, settings, box_classes):
    net = loss_net(settings, box_classes=box_classes, dtype=np.float64)
    net.forward()
    net.backward()
    for blob in (net.blobs["offsets"], net.blobs["logits"]):
        step, start = rng.standard_normal(blob.shape) * 1e-6, blob.data.copy()
        losses = []
        for values in (start + step, start - step):
            blob.data[...] = values
            losses.append(float(net.forward()["out"]))
        assert_allclose((losses[0] - losses[1]) / 2, (blob.diff * step).sum(), rtol=1e-5)


def test_a_second_forward_pass_matches_afresh(loss_net):
    net = loss_net()
    assert net.forward()["out"] > 0
    net.blobs["labels"].data[...] = -1
    assert net.forward()["out"] == 0
    net.backward()
    assert not net.blobs["logits"].diff.any()


def test_logistic_targets_without_mining_belong_to_their_own_image(loss_net):
    net = loss_net("conf_loss_type: LOGISTIC mining_type: NONE match_type: BIPARTITE")
    net.forward()
    net.backward()
    images, _, labels = np.nonzero(net.blobs["logits"].diff.reshape(2, 30, 3) < 0)
    assert sorted(zip(images, labels, strict=True)) == [(0, 1), (0, 2), (1, 2)]


def test_mining_nms_without_top_k_has_no_limit(loss_net):
    net = loss_net("match_type: BIPARTITE nms_param { nms_threshold: 0.9 }")
    net.forward()
    net.backward()
    trained = net.blobs["logits"].diff.reshape(2, 30, 3).any(axis=2)
    assert trained.sum(axis=1).tolist() == [2 + 6, 1 + 3]


def test_agnostic_training_takes_any_object_label(loss_net):
    net = loss_net("map_object_to_agnostic: true", classes=2)
    loss = float(net.forward()["out"])
    net.blobs["labels"].data[..., 1] = 1
    assert net.forward()["out"] == loss > 0


@pytest.mark.parametrize("name", ["offsets", "logits"])
@pytest.mark.parametrize("settings", ["", "mining_type: HARD_EXAMPLE nms_param { top_k: 30 }"])
def test_nan_shows_in_the_loss(loss_net, name, settings):
    net = loss_net(settings)
    net.blobs[name].data[...] = np.nan
    assert np.isnan(net.forward()["out"])


@pytest.mark.parametrize(
    ("image", "label", "message"),
    [
        (0, 3, "label 3, but labels go from 0 to 2"),
        (0, -1, "label -1"),
        (0, np.nan, "label nan"),
        (0, 0, "background_label_id"),
        (2, 1, "image 2"),
    ],
)
def test_bad_labels(loss_net, image, label, message):
    with pytest.raises(DataError, match=message):
        loss_net(labels=[[image, label, 0, *BOX, 0]]).forward()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("do_neg_mining: false", "mining_type: NONE"),
        ("share_location: false", "Mining needs share_location"),
        ("mining_type: HARD_EXAMPLE sample_size: 0", "sample_size"),
        ("neg_pos_ratio: nan", "neg_pos_ratio"),
        ("background_label_id: 3", "from 0 to 2"),
        ("map_object_to_agnostic: true", "num_classes: 2"),
    ],
)
def test_bad_settings(loss_net, settings, message):
    with pytest.raises(ModelError, match=message):
        loss_net(settings)


def test_refinedet_is_refused_by_name(loss_net):
    with pytest.raises(UnsupportedError, match="RefineDet"):
        loss_net(first_scores=np.zeros((2, 60)), first_offsets=np.zeros((2, 120)))

import numpy as np
import pytest
from numpy.testing import assert_allclose

from caffe_py.errors import ModelError, ShapeError
from caffe_py.maths.boxes import CODINGS
from caffe_py.maths.suppression import nms
from caffe_py.proto.caffe_pb2 import PriorBoxParameter
from caffe_py.runtime.threads import set_num_threads


def layer(settings):
    return f'type: "DetectionOutput" detection_output_param {{ {settings} }}'


def decode(code, offsets, priors, variances):
    return CODINGS[PriorBoxParameter.CodeType.Value(code)].decode(offsets * variances, priors)


def naive(boxes, scores, background=0, least=0.01, threshold=0.3, eta=1, top_k=None, keep=None):
    """Caffe's steps in Caffe's order, on boxes (N, 1 or C, P, 4) and scores (N, P, C)."""
    rows = []
    for image, table in enumerate(scores):
        found = []
        for label in sorted(set(range(table.shape[1])) - {background}):
            own, column = boxes[image, label % boxes.shape[1]], table[:, label]
            order = np.argsort(-column, kind="stable")
            order = order[column[order] > np.float32(least)][:top_k]
            found += [
                [image, label, column[i], *own[i]] for i in order[nms(own[order], threshold, eta)]
            ]
        rows += sorted(sorted(found, key=lambda row: -row[2])[:keep], key=lambda row: row[1])
    return np.array(rows or [[image] + [-1] * 6 for image in range(len(scores))])


@pytest.mark.parametrize("seed", range(60))
def test_agrees_with_sorting_everything(one_layer, draw_priors, seed):
    """Scores tie, and some are negative, infinite or NaN."""
    rng = np.random.default_rng(seed)
    images, count, classes = rng.integers(1, 4), rng.choice([1, 15, 17, 400]), rng.choice([2, 9])
    code, shared = rng.choice(["CORNER", "CENTER_SIZE", "CORNER_SIZE"]), rng.random() < 0.6
    background, least = rng.choice([0, 1, -1]), rng.choice([-1, 0, 0.5])
    threshold, eta = rng.choice([0.2, 0.45, 0.8]), rng.choice([1, 0.95])
    top_k, keep = rng.choice([-1, 0, 5, 100, 100]), rng.choice([-1, -1, 0, 10, 150, 150])
    offsets = rng.standard_normal((images, count, 1 if shared else classes, 4), np.float32)
    scores = np.float32(rng.uniform(-0.2, 1, (images, count, classes)).round(rng.choice([1, 5])))
    scores.flat[rng.integers(scores.size, size=3)] = np.nan, np.inf, -np.inf
    priors = draw_priors(count)
    settings = f"""num_classes: {classes} share_location: {shared} background_label_id: {background}
        code_type: {code} confidence_threshold: {least} keep_top_k: {keep}
        nms_param {{ nms_threshold: {threshold} eta: {eta} top_k: {top_k} }}"""
    net = one_layer(layer(settings), offsets=offsets, scores=scores, priors=priors)

    boxes = decode(code, offsets.swapaxes(1, 2), *priors.reshape(2, -1, 4))
    limits = [None if limit < 0 else limit for limit in (top_k, keep)]
    expected = naive(boxes, scores, background, least, threshold, eta, *limits)
    assert_allclose(net.forward()["out"][0, 0], expected, atol=1e-6)
    assert_allclose(net.forward(start=net.nodes[-1].name)["out"][0, 0], expected, atol=1e-6)


@pytest.mark.parametrize("images", [1, 2])
def test_threads_share_classes_and_images(one_layer, draw_priors, rng, images):
    scores, priors = rng.random((images, 2000, 7), np.float32), draw_priors(2000)
    offsets = np.zeros((images, 8000))
    settings = layer("num_classes: 7 confidence_threshold: 0.01")
    net = one_layer(settings, offsets=offsets, scores=scores, priors=priors)
    set_num_threads(3)
    try:
        found = net.forward()["out"][0, 0]
    finally:
        set_num_threads(None)
    assert_allclose(found, naive(np.tile(priors[0, 0].reshape(-1, 4), (images, 1, 1, 1)), scores))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_boxes_that_are_not_finite(one_layer, draw_priors, rng, value):
    offsets, priors = rng.random((1, 400)), draw_priors(100)
    offsets[:, ::7] = priors[..., ::11] = value
    settings = layer("num_classes: 3 code_type: CENTER_SIZE keep_top_k: 20")
    net = one_layer(settings, offsets=offsets, scores=rng.random((1, 300)), priors=priors)
    found = net.forward()["out"][0, 0]
    assert 0 < len(found) <= 20
    assert set(found[:, 1]) <= {1, 2}


def test_refinedet_moves_and_drops_priors(one_layer, draw_priors, rng):
    first_offsets, offsets = rng.standard_normal((2, 2, 50, 4), np.float32)
    scores, first_scores = rng.random((2, 50, 3), np.float32), rng.random((2, 50, 2))
    priors = draw_priors(50)
    net = one_layer(
        layer(
            "num_classes: 3 code_type: CENTER_SIZE confidence_threshold: 0.01 objectness_score: 0.4"
        ),
        offsets=offsets,
        scores=scores,
        priors=priors,
        first_scores=first_scores,
        first_offsets=first_offsets,
    )
    corners, variances = priors.reshape(2, -1, 4)
    moved = decode("CENTER_SIZE", first_offsets, corners, variances)
    boxes = decode("CENTER_SIZE", offsets, moved, variances)
    expected = naive(boxes[:, None], scores * (first_scores[..., 1:] >= 0.4))
    assert_allclose(net.forward()["out"][0, 0], expected, atol=1e-6)


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("code", ["CORNER", "CENTER_SIZE"])
@pytest.mark.opencv4
def test_opencvs_fields(one_layer, in_opencv, draw_priors, rng, code, normalized, clip):
    """As in OpenCV's Faster R-CNN files, the priors come without variances."""
    bottoms = {
        "offsets": rng.normal(0, 0.05, (1, 60 * 3 * 4)),
        "scores": rng.random((1, 60 * 3)),
        "priors": draw_priors(60)[:, :1] * (1 if normalized else 100),
        "image": np.zeros((1, 1, 80, 100)),
    }
    text = layer(
        f"""num_classes: 3 share_location: false background_label_id: 0 code_type: {code}
        variance_encoded_in_target: true normalized_bbox: {normalized} clip: {clip} keep_top_k: 30
        confidence_threshold: 0.1 nms_param {{ nms_threshold: 0.3 }}"""
    )
    found, expected = one_layer(text, **bottoms).forward()["out"], in_opencv(text, **bottoms)
    by_score = found[:, :, np.argsort(-found[0, 0, :, 2])]  # OpenCV's order
    assert_allclose(by_score, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("offsets", "scores", "message"),
    [
        ((1, 80), (1, 60), r"10 priors need 40 offsets.*has 80.*TextBoxes"),
        ((1, 124), (1, 93), "FaceBoxes"),
        ((1, 36), (1, 27), "aspect_ratio and flip"),
        ((1, 40), (1, 40), "num_classes: 4"),
        ((1, 40), (2, 30), "scores for 1 images"),
    ],
)
def test_counts_that_do_not_fit(one_layer, draw_priors, offsets, scores, message):
    bottoms = {"offsets": np.zeros(offsets), "scores": np.zeros(scores), "priors": draw_priors(10)}
    with pytest.raises(ShapeError, match=message):
        one_layer(layer("num_classes: 3"), **bottoms)


@pytest.mark.parametrize(
    ("settings", "shape", "message"),
    [
        ("", (1, 2, 4), "num_classes must be given"),
        ("num_classes: 2 nms_param { eta: 0 }", (1, 2, 4), "eta above 0"),
        ("num_classes: 2 clip: true normalized_bbox: false", (1, 2, 4), "fourth bottom"),
        ("num_classes: 2", (1, 1, 4), "should be priors"),
    ],
)
def test_bad_settings(one_layer, settings, shape, message):
    with pytest.raises(ModelError, match=message):
        one_layer(layer(settings), offsets=[[0] * 4], scores=[[0, 1]], priors=np.zeros(shape))

"""The random steps, against their definitions. Recorded batches cover the others."""

import cv2
import numpy as np
import pytest
from google.protobuf import text_format

from caffe_py import errors
from caffe_py.proto import caffe_pb2 as pb
from caffe_py.training import augment

BOXES = np.array([[0.1, 0.2, 0.5, 0.6, 7], [0.6, 0.5, 0.9, 1.0, 8]], np.float32)


def sampler(*entries):
    return augment.CropSampler(text_format.Parse(entry, pb.BatchSampler()) for entry in entries)


def area(boxes):
    return np.prod(np.maximum(boxes[..., 2:4] - boxes[..., :2], 0), axis=-1)


@pytest.fixture
def image(rng):
    return rng.integers(256, size=(30, 64, 3), dtype=np.uint8)


@pytest.mark.parametrize("measure", ["jaccard_overlap", "sample_coverage", "object_coverage"])
def test_hits_are_the_trials_that_meet_the_constraint(measure):
    trials = "sampler { min_scale: 0.2 min_aspect_ratio: 0.5 max_aspect_ratio: 2 } max_trials: 500"
    constraint = f" sample_constraint {{ min_{measure}: 0.25 max_{measure}: 0.5 }}"
    windows = sampler(trials).hits(BOXES, np.random.default_rng(1))
    hits = sampler(trials + constraint).hits(BOXES, np.random.default_rng(1))
    w, b = windows[:, None], BOXES[None, :, :4]
    shared = area(np.dstack((np.maximum(w, b)[..., :2], np.minimum(w, b)[..., 2:])))
    whole = {"j": area(w) + area(b) - shared, "s": area(w), "o": area(b)}[measure[0]]
    meets = ((shared / whole >= 0.25) & (shared / whole <= 0.5)).any(axis=1)
    assert 0 < meets.sum() < 500
    np.testing.assert_array_equal(hits, windows[meets])


def test_scale_is_uniform_and_the_ratio_is_clamped_to_fit(rng):
    entry = "sampler { min_scale: 0.3 min_aspect_ratio: 0.5 max_aspect_ratio: 2 } max_trials: 20000"
    windows = sampler(entry).hits(BOXES, rng)
    assert windows.min() >= 0 and windows.max() <= 1
    width, height = (windows[:, 2:] - windows[:, :2]).T
    scale, shares = np.sqrt(width * height), np.linspace(0, 1, 11)
    np.testing.assert_allclose(np.quantile(scale, shares), 0.3 + 0.7 * shares, atol=0.01)
    free = scale < 0.7
    ratio, place = (width / height)[free], windows[free, 0] / (1 - width[free])
    np.testing.assert_allclose(np.quantile(ratio, shares), 0.5 + 1.5 * shares, atol=0.03)
    np.testing.assert_allclose(np.quantile(place, shares), shares, atol=0.02)


def test_a_pick_is_uniform_over_the_hits_of_all_entries(rng):
    both = sampler("max_sample: 1", "sampler { min_scale: 0.5 max_scale: 0.5 } max_sample: 3")
    whole = [both.pick(BOXES, rng) == (0, 0, 1, 1) for _ in range(2000)]
    assert np.mean(whole) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(
    ("entry", "count"),
    [
        ("max_trials: 7", 7),
        ("max_sample: 0", 0),
        ("use_original_image: false", 0),
        ("sample_constraint { min_jaccard_overlap: 0.9 }", 0),
        ("max_trials: 2 sample_constraint { max_jaccard_overlap: 1 min_sample_coverage: 1 }", 2),
    ],
)
def test_how_many_hits(entry, count, rng):
    assert len(sampler(entry).hits(BOXES, rng)) == count


def test_no_constraint_is_met_without_boxes(rng):
    assert sampler("sample_constraint { max_jaccard_overlap: 1 }").pick(BOXES[:0], rng) is None


@pytest.mark.parametrize(
    "entry",
    ["sampler { min_scale: 0 }", "sampler { max_aspect_ratio: nan }", "max_trials: 4000000000"],
)
def test_bad_samplers(entry):
    with pytest.raises(errors.CaffeError):
        sampler(entry)


def test_projection_clips_drops_and_carries_columns():
    boxes = np.vstack((BOXES, [[np.nan, 0, 1, 1, 9], [0.4, 0.4, 0.3, 0.3, 9]]))
    np.testing.assert_allclose(
        augment.project(boxes, (0.2, 0, 0.6, 0.5)), [[0, 0.4, 0.75, 1, 7]], atol=1e-6
    )
    with pytest.raises(errors.ShapeError):
        augment.project(np.zeros((2, 3)), (0, 0, 1, 1))


def test_distortion_follows_its_definition_in_either_order(image):
    def levels(values, gain, shift=0):
        return np.rint(values.astype(float) * gain + shift).clip(0, 255).astype(np.uint8)

    def in_hsv(values, channel, gain, shift):
        hsv = cv2.cvtColor(values, cv2.COLOR_BGR2HSV)
        hsv[..., channel] = levels(hsv[..., channel], gain, shift)
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)

    def tint(values, hue):
        return in_hsv(in_hsv(values, 1, 0.5, 0), 0, 1, hue)

    param = pb.DistortionParameter(
        **dict.fromkeys(["brightness_prob", "contrast_prob", "saturation_prob", "hue_prob"], 1),
        contrast_lower=1.25,
        contrast_upper=1.25,
        brightness_delta=2,
        saturation_lower=0.5,
        saturation_upper=0.5,
        hue_delta=1,
    )
    possible = set()
    for shift in range(-2, 3):
        for hue in range(-1, 2):
            bright = levels(image, 1, shift)
            possible.add(tint(levels(bright, 1.25), hue).tobytes())
            possible.add(levels(tint(bright, hue), 1.25).tobytes())
    seen = {augment.distort(image, param, np.random.default_rng(i)).tobytes() for i in range(600)}
    assert seen == possible


def test_channel_order_is_any_permutation(rng):
    param, pixel = pb.DistortionParameter(random_order_prob=1), np.array([[[1, 2, 3]]], np.uint8)
    assert len({augment.distort(pixel, param, rng).tobytes() for _ in range(100)}) == 6


def test_salt_and_pepper(rng):
    param = pb.NoiseParameter(saltpepper=True, saltpepper_param={"fraction": 0.01, "value": [9]})
    black = np.zeros((100, 100, 3), np.uint8)
    assert 95 <= (augment.add_noise(black, param, rng) == 9).all(axis=2).sum() <= 100
    assert not black.any()


def test_the_transformer_cuts_what_the_whole_canvas_would_show(image):
    expansion = pb.ExpansionParameter(prob=0.8, max_expand_ratio=4)
    param = pb.TransformationParameter(expand_param=expansion, mean_value=[104, 116.6, 123])
    entry = "sampler { min_scale: 0.1 } max_sample: 1"
    transformer = augment.Transformer(param, [text_format.Parse(entry, pb.BatchSampler())])
    blank = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        canvas, boxes = augment.expand(image, BOXES, expansion, rng, [104, 117, 123])
        expected = augment.crop(canvas, boxes, sampler(entry).pick(boxes, rng))
        np.testing.assert_equal(
            transformer.augment(image, BOXES, np.random.default_rng(seed)), expected
        )
        blank += (expected[0] == [104, 117, 123]).all()
    assert blank


def test_a_box_stays_on_its_object(rng):
    image = np.zeros((200, 300, 1), np.uint8)
    image[40:120, 30:150] = 255
    param = text_format.Parse(
        """mirror: true crop_size: 90 expand_param { prob: 0.5 max_expand_ratio: 2 }
        resize_param { height: 100 width: 110 resize_mode: FIT_LARGE_SIZE_AND_PAD }""",
        pb.TransformationParameter(),
    )
    entry = pb.BatchSampler(
        sampler={"min_scale": 0.5}, sample_constraint={"min_object_coverage": 0.9}
    )
    transformer = augment.Transformer(param, [entry])
    for _ in range(100):
        result = transformer(image, BOXES[:1], rng)
        rows, columns, _ = np.nonzero(result.image > 127)
        extent = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        np.testing.assert_allclose(result.boxes[0, :4] * 90, extent, atol=2)


@pytest.mark.parametrize("columns", [slice(None), slice(None, None, -1), slice(3, 40)])
def test_normalizing_follows_its_formula_for_any_view(image, columns):
    view, mean = image[:, columns], np.array([[[104.5, 117, 123]]], np.float32)
    found = augment.Transformed(view, BOXES, mean, 0.017).normalized()
    np.testing.assert_array_equal(found, ((view - mean) * np.float32(0.017)).transpose(2, 0, 1))

"""Greedy non-maximum suppression, with a block of threads for each set of boxes."""

import numpy as np

from ...maths import suppression
from ...maths.boxes import clip, join
from ...maths.matching import hardest
from ...maths.suppression import Rules
from ...proto.caffe_pb2 import PriorBoxParameter
from ...runtime.device import Array, array_module
from .launch import BLOCK, launch


@suppression.nms.on("cuda")
def nms(
    boxes: Array, threshold: float, eta: float = 1.0, pixels: bool = False, most: int = -1
) -> Array:
    xp = array_module(boxes)
    corners, sizes = boxes.astype(np.float32)[None], xp.full(1, len(boxes), np.int64)
    survivors: Array = xp.flatnonzero(_suppress(corners, sizes, threshold, eta, pixels, most))
    return survivors


def _suppress(
    boxes: Array, sizes: Array, threshold: float, eta: float, pixels: bool, most: int
) -> Array:
    """`nms` of the first `sizes[s]` boxes of each set in `boxes` (S, N, 4), as a mask (S, N)."""
    xp, (sets, room, _) = array_module(boxes), boxes.shape
    survives: Array = xp.zeros((sets, room), np.bool_)
    rules = float(threshold), float(eta), float(pixels), room if most < 0 else most
    arguments = (sets, room, boxes, sizes, *rules, xp.empty((sets, room), np.int32), survives)
    launch("nms.suppress", np.float32, sets * BLOCK, *arguments)
    return survives


@suppression.detect.on("cuda")
def detect(offsets: Array, scores: Array, priors: Array, variances: Array, rules: Rules) -> Array:
    """In Caffe's own order: sort each class, suppress within it, keep the best."""
    xp, (images, count, classes) = array_module(scores), scores.shape
    room = count if rules.top_k < 0 else min(rules.top_k, count)
    if not images * classes * room:
        nothing: Array = xp.empty((0, 7), np.float32)
        return nothing
    by_class = scores.swapaxes(1, 2)
    eligible = by_class > rules.confidence_threshold
    if 0 <= rules.background < classes:
        eligible[:, rules.background] = False
    chosen = xp.argsort(xp.where(eligible, -by_class, np.float32(np.inf)), axis=2)[:, :, :room]
    chosen_scores = xp.take_along_axis(by_class, chosen, 2)
    boxes = _decode(chosen, offsets, priors, variances, rules)

    sizes = xp.minimum(eligible.sum(axis=2, dtype=np.int64), room)
    nms_rules = float(rules.nms_threshold), float(rules.eta), bool(rules.pixel), rules.keep_top_k
    kept = _suppress(boxes.reshape(-1, room, 4), sizes, *nms_rules).reshape(images, -1)
    if rules.keep_top_k >= 0:
        quotas = xp.full(images, rules.keep_top_k, np.int64)
        kept = hardest(chosen_scores.reshape(images, -1), kept, quotas)

    places = kept.reshape(chosen.shape).nonzero()
    rows: Array = xp.empty((len(places[0]), 7), np.float32)
    rows[:, 0], rows[:, 1] = places[:2]
    rows[:, 2], rows[:, 3:] = chosen_scores[places], boxes[places]
    return rows


def _decode(chosen: Array, offsets: Array, priors: Array, variances: Array, rules: Rules) -> Array:
    """The boxes (N, C, K, 4) of the priors `chosen` (N, C, K), rounded as Caffe rounds them."""
    xp, (images, classes, _) = array_module(chosen), chosen.shape
    image, slot = xp.arange(images)[:, None, None], xp.arange(classes)[:, None] % offsets.shape[2]
    moves = variances[chosen] * offsets[image, chosen, slot]
    anchors = priors[image % len(priors), chosen]
    low, high = anchors[..., :2], anchors[..., 2:]
    size = high - low + rules.pixel
    if rules.code_type == PriorBoxParameter.CENTER_SIZE:
        centre = moves[..., :2] * size + (low + high + rules.pixel) / 2
        growth = xp.exp(moves[..., 2:].astype(np.float64))  # CUDA's expf can be 2 ulp off
        reach = growth.astype(np.float32) * size / 2
        boxes = join(centre - reach, centre + reach)
    elif rules.code_type == PriorBoxParameter.CORNER:
        boxes = anchors + moves
    else:
        boxes = anchors + moves * join(size, size)
    return clip(boxes, float(rules.clip_x), float(rules.clip_y)) if rules.clip else boxes

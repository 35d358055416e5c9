"""SSD's detections in Caffe's own order: sort each class, suppress within it, keep the best."""

import numpy as np

from ...runtime.device import Array, array_module
from ..cpu.kernels.detect import Rules
from .launch import launch
from .multibox import hardest
from .nms import suppress


def detect(offsets: Array, scores: Array, priors: Array, variances: Array, rules: Rules) -> Array:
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
    kept = suppress(boxes.reshape(-1, room, 4), sizes, *nms_rules).reshape(images, -1)
    if rules.keep_top_k >= 0:
        quotas = xp.full(images, rules.keep_top_k, np.int64)
        kept = hardest(chosen_scores.reshape(images, -1), kept, quotas)

    places = kept.reshape(chosen.shape).nonzero()
    rows: Array = xp.empty((len(places[0]), 7), np.float32)
    rows[:, 0], rows[:, 1] = places[:2]
    rows[:, 2], rows[:, 3:] = chosen_scores[places], boxes[places]
    return rows


def _decode(chosen: Array, offsets: Array, priors: Array, variances: Array, rules: Rules) -> Array:
    """The boxes (N, C, K, 4) of the priors `chosen` (N, C, K)."""
    boxes: Array = array_module(chosen).empty((*chosen.shape, 4), np.float32)
    inputs = (chosen, offsets, *offsets.shape[1:3], priors, len(priors), variances)
    clip = rules.clip, float(rules.clip_x), float(rules.clip_y)
    arguments = (*chosen.shape[1:], *inputs, rules.code_type, float(rules.pixel), *clip, boxes)
    launch("detect.decode", np.float32, 2 * chosen.size, 2 * chosen.size, *arguments)
    return boxes

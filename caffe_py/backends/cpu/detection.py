"""SSD's detections from its scores and offsets, in float32.

Caffe sorts each class, suppresses within it, and keeps the best `keep_top_k` of all survivors.
Whether a candidate survives depends only on the better ones of its class. So taking the candidates
of all classes best first, and stopping at `keep_top_k` survivors, gives the same rows, and most
candidates are never sorted or decoded.

One vectorised pass finds the best score in each small group of priors. A heap for each class holds
the best candidate that each group has left, and one more heap holds the best of each class.
"""

from typing import NamedTuple

import numpy as np

from ...maths.suppression import Rules
from ...proto.caffe_pb2 import PriorBoxParameter
from ...runtime.device import Array, Shape
from ...runtime.threads import get_num_threads
from ..buffers import Buffer, Keys, Offsets, Pointer, ceil_div, round_up
from ..detection import COLUMNS, Predictions
from .boxes import BLOCK, Box, admit, kept_box, tightened
from .program import ProgramBuilder
from .ranking import NO_KEY, heapify, index_of, key_of, replace_best
from .simd import Vector
from .tasks import Kernel, inline

_GROUP = 16
"""Of G groups, group g has this many priors: g, g + G, g + 2G ..."""
_CYCLES_PER_CANDIDATE = 300
_CORNER, _CENTER_SIZE = int(PriorBoxParameter.CORNER), int(PriorBoxParameter.CENTER_SIZE)


class _Scratch(NamedTuple):
    """All but `leaders` have a part for each class."""

    peaks: Pointer
    members: Offsets
    heaps: Keys
    leaders: Keys
    sizes: Offsets
    taken: Offsets
    thresholds: Pointer
    kept: Pointer
    kept_scores: Pointer
    kept_counts: Offsets


class _Job(NamedTuple):
    """A task has one of `parts` runs of an image's classes, and fills up to `most` rows."""

    given: Predictions
    rules: Rules
    scratch: _Scratch
    groups: int
    candidates: int
    room: int
    """Both are for one class."""
    parts: int
    most: int
    rows: Pointer
    found: Offsets


def _at_most(count: int, limit: int) -> int:
    return count if limit < 0 else min(count, limit)


def room_for(images: int, priors: int, classes: int, rules: Rules) -> tuple[Array, Array]:
    """For each task's rows, and for their numbers."""
    # Only keep_top_k ties the classes together. Without it, threads can share an image.
    parts = 1 if rules.keep_top_k >= 0 else min(ceil_div(get_num_threads(), images or 1), classes)
    most = _at_most(_at_most(priors, rules.top_k) * ceil_div(classes, parts), rules.keep_top_k)
    return np.empty((images * parts, most, COLUMNS), np.float32), np.zeros(images * parts, np.int32)


def filled(rows: Array, found: Array) -> Array:
    if len(rows) == 1:
        return rows[0, : found[0]]
    return np.concatenate(
        [rows[task, :count] for task, count in enumerate(found)] or [rows.reshape(0, COLUMNS)]
    )


def detect(
    builder: ProgramBuilder,
    given: Predictions,
    rules: Rules,
    shape: Shape,
    rows: Pointer,
    found: Offsets,
) -> None:
    """Add the step. `rows`, of `shape`, and `found` are as `room_for` makes them."""
    (tasks, most, _), candidates = shape, _at_most(given.count, rules.top_k)
    groups, room = ceil_div(given.count, _GROUP), round_up(min(candidates, most), BLOCK)

    def for_each_class(size: int) -> Buffer:
        return Buffer(max(given.classes * size, 1), is_private=True)

    scratch = _Scratch(
        peaks=Pointer(for_each_class(groups)),
        members=Offsets(for_each_class(groups)),
        heaps=Keys(for_each_class(2 * groups)),
        leaders=Keys(for_each_class(2)),
        sizes=Offsets(for_each_class(1)),
        taken=Offsets(for_each_class(1)),
        thresholds=Pointer(for_each_class(1)),
        kept=Pointer(for_each_class(4 * room)),
        kept_scores=Pointer(for_each_class(room)),
        kept_counts=Offsets(for_each_class(1)),
    )
    parts = tasks // max(given.images, 1)
    job = _Job(given, rules, scratch, groups, candidates, room, parts, most, rows, found)
    builder.count_work(tasks * most * _CYCLES_PER_CANDIDATE)
    builder.add(tasks, _detect(job))


@Kernel
def _detect(job: _Job, task: int, like: Vector) -> None:
    given, rules, s = job.given, job.rules, job.scratch
    image, part = divmod(task, job.parts)
    labels = range(given.classes * part // job.parts, given.classes * (part + 1) // job.parts)
    scores, open_classes, survivors = given.scores + image * given.count * given.classes, 0, 0
    _find_peaks(job, scores)
    for label in labels:
        s.taken[label], s.kept_counts[label], s.thresholds[label] = 0, 0, rules.nms_threshold
        if label != rules.background and _make_heap(job, label):
            s.leaders[open_classes] = s.heaps[label * job.groups]
            open_classes += 1
    heapify(s.leaders, open_classes)

    while open_classes and survivors < job.most:
        key = s.leaders[0]
        label, prior = divmod(index_of(key), given.count)
        box, count = _box(job, image, label, prior), int(s.kept_counts[label])
        if admit(box, s.kept + 4 * label * job.room, count, s.thresholds[label], rules.pixel):
            s.kept_scores[label * job.room + count] = scores[prior * given.classes + label]
            s.kept_counts[label] += 1
            s.thresholds[label] = tightened(s.thresholds[label], rules.eta)
            survivors += 1
        s.taken[label] += 1
        heap, successor = s.heaps + label * job.groups, _next_in_group(job, scores, key)
        s.sizes[label] = size = replace_best(heap, int(s.sizes[label]), successor)
        best = heap[0] if size and s.taken[label] < job.candidates else NO_KEY
        open_classes = replace_best(s.leaders, open_classes, best)

    row, job.found[task] = job.rows + task * job.most * COLUMNS, survivors
    for label in labels:
        for i in range(s.kept_counts[label]):
            row[0], row[1], row[2] = image, label, s.kept_scores[label * job.room + i]
            kept = s.kept + 4 * label * job.room
            row[3], row[4], row[5], row[6] = kept_box(kept, i // BLOCK, i % BLOCK)
            row += COLUMNS


@inline
def _find_peaks(job: _Job, scores: Pointer) -> None:
    """For each group and class, the best score above the threshold, and which member has it."""
    peaks, members, stride = job.scratch.peaks, job.scratch.members, job.groups * job.given.classes
    for i in range(stride):
        peaks[i], members[i] = job.rules.confidence_threshold, -1
    for member in range(_GROUP):
        run = scores + member * stride
        for i in range(min(stride, job.given.count * job.given.classes - member * stride)):
            # The + 0 and the max stop LLVM from using masked stores, which some CPUs do slowly.
            score, peak, best = run[i], peaks[i], members[i]
            peaks[i] = (score if score > peak else peak) + np.float32(0)
            members[i] = max(best, np.int32(member if score > peak else -1))


@inline
def _make_heap(job: _Job, label: int) -> int:
    """Of a class's peaks. Returns its size."""
    s, size = job.scratch, 0
    heap = s.heaps + label * job.groups
    for group in range(job.groups):
        place = group * job.given.classes + label
        if s.members[place] >= 0:
            prior = s.members[place] * job.groups + group
            heap[size] = key_of(s.peaks[place], label * job.given.count + prior)
            size += 1
    heapify(heap, size)
    s.sizes[label] = size
    return size


@inline
def _next_in_group(job: _Job, scores: Pointer, key: int) -> int:
    """The best key below `key` in its class and group."""
    given, floor, best = job.given, job.rules.confidence_threshold, NO_KEY
    label, prior = divmod(index_of(key), given.count)
    for other in range(prior % job.groups, given.count, job.groups):
        score = scores[other * given.classes + label]
        candidate = key_of(score, label * given.count + other)
        best = max(best, candidate if (score > floor) & (candidate < key) else NO_KEY)
    return best


@inline
def _four(at: Pointer, row: int) -> Box:
    return at[4 * row], at[4 * row + 1], at[4 * row + 2], at[4 * row + 3]


@inline
def _box(job: _Job, image: int, label: int, prior: int) -> Box:
    """By the formulas of `boxes.CODINGS`, rounded step by step as Caffe rounds it."""
    given, rules = job.given, job.rules
    slot = (image * given.count + prior) * given.box_classes + label % given.box_classes
    offset, variance = (
        _four(given.offsets, slot),
        _four(given.variances, prior % given.variance_rows),
    )
    left, top, right, bottom = _four(given.priors, image % given.prior_sets * given.count + prior)
    low_x, high_x = variance[0] * offset[0], variance[2] * offset[2]
    low_y, high_y = variance[1] * offset[1], variance[3] * offset[3]
    xmin, xmax = _decode_axis(low_x, high_x, left, right, rules.clip_x, rules)
    ymin, ymax = _decode_axis(low_y, high_y, top, bottom, rules.clip_y, rules)
    return xmin, ymin, xmax, ymax


@inline
def _decode_axis(
    first: np.float32,
    second: np.float32,
    low: np.float32,
    high: np.float32,
    limit: np.float32,
    rules: Rules,
) -> tuple[np.float32, np.float32]:
    size, half, zero = high - low + rules.pixel, np.float32(0.5), np.float32(0)
    if rules.code_type == _CENTER_SIZE:
        centre = first * size + (low + high + rules.pixel) * half
        reach = np.exp(second) * size * half
        low, high = centre - reach, centre + reach
    elif rules.code_type == _CORNER:
        low, high = low + first, high + second
    else:
        low, high = low + first * size, high + second * size
    if rules.clip:
        return max(min(low, limit), zero), max(min(high, limit), zero)
    return low, high

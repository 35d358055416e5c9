"""Works out how many of the layers after its own each entry's value has been through.

A port has one habit for all its names: they hold a layer's own output, or the value after the
BatchNorm and Scale merged into it, or after all in-place layers. The values show which.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from ...blob import Blob
from ...errors import CaffeError
from ...plan import ops
from ...runtime.device import Array, Shape
from ..progress import Progress
from ..running import Graph, Write, adopt, run
from ..sources.dumps import Entry
from .names import Match

Placement: TypeAlias = dict[Entry, Write]

BEFORE, AFTER, BETWEEN = "before", "after", "between"
_SAMPLES = 1 << 16
_RECOGNISABLE = 0.5
"""A relative distance beyond which an entry does not even resemble a candidate."""


def _as_named(graph: Graph, candidates: list[Write]) -> Write:
    return candidates[0]


def _merged(graph: Graph, candidates: list[Write]) -> Write:
    return [candidates[0], *(w for w in graph.merged(candidates[0]) if w in candidates)][-1]


def _norm_with_scale(graph: Graph, candidates: list[Write]) -> Write:
    """Most frameworks have one layer for Caffe's BatchNorm and Scale."""
    is_norm = isinstance(graph.ops[candidates[0].node], ops.Affine)
    return _merged(graph, candidates) if is_norm else candidates[0]


def _after_in_place(graph: Graph, candidates: list[Write]) -> Write:
    return min(graph.final(candidates[0]), candidates[-1])


def _after_all(graph: Graph, candidates: list[Write]) -> Write:
    return candidates[-1]


_HABITS: list[Callable[[Graph, list[Write]], Write]] = [
    *(_after_in_place, _after_all, _as_named, _norm_with_scale, _merged)
]
"""Of those that fit equally well, the first counts."""


def as_shape(array: Array, shape: Shape) -> Array | None:
    """A reference's array as a later layer would read it, where ours has `shape`."""
    if array.size != math.prod(shape):
        missing = len(shape) - array.ndim
        if array.ndim > 1 and missing >= 0:
            return array.reshape((1,) * missing + array.shape)
        return None
    if len(shape) == 4 and array.ndim in (3, 4):
        stated, channels_last = (1, *array.shape)[-4:], (shape[0], *shape[2:], shape[1])
        if stated == channels_last != shape:
            return array.reshape(stated).transpose(0, 3, 1, 2)
    return array.reshape(shape)


def with_merged(graph: Graph, match: Match) -> Match:
    """A name may stand for the layers that were merged into its own, in place or not."""
    merged = graph.merged(match.candidates[0])
    if not merged or graph.nodes[match.candidates[0].node].type == "Input":
        return match
    chain = graph.chains[graph.blob(merged[-1])]
    later = chain[chain.index(merged[-1]) :]
    return Match(match.entry, sorted({*match.candidates, *merged, *later}))


class Readings(NamedTuple):
    placements: list[Placement]
    """The likeliest, then any others worth trying should that one fail."""
    is_lone: bool
    """Whether the habit rests on a single entry."""


def readings(
    graph: Graph, matches: list[Match], inputs: Mapping[Write, Blob], progress: Progress
) -> Readings:
    habits = [{m.entry: habit(graph, m.candidates) for m in matches} for habit in _HABITS]
    if all(len(match.candidates) == 1 for match in matches):
        return Readings(habits[:1], is_lone=False)
    fits = {}
    for entry, distances in _probe(graph, matches, inputs, progress).items():
        nearest = min(distances.values())
        fitting = [write for write in distances if _fits(distances[write], nearest)]
        if nearest < _RECOGNISABLE and len(fitting) < len(distances):
            fits[entry] = fitting
    votes = [sum(habit[entry] in fits[entry] for entry in fits) for habit in habits]
    best = [habit for habit, count in zip(habits, votes, strict=True) if count == max(votes)]

    # An entry that stops short of the habit looks just like a missing layer. It is taken as it is
    # only if a later entry will show whether that layer ran.
    shown = graph.leading_to(match.candidates[0].node for match in matches)
    exceptions = {
        entry: fitting[-1]
        for entry, fitting in fits.items()
        if best[0][entry] not in fitting
        and (fitting[-1] > best[0][entry] or best[0][entry].node in shown)
    }
    found = [best[0], best[0] | exceptions, *(best[1:] if not fits else ())]
    return Readings([one for i, one in enumerate(found) if one not in found[:i]], len(fits) == 1)


def _fits(distance: float, nearest: float) -> bool:
    return distance <= 2 * nearest + 1e-6


def describe(graph: Graph, matches: list[Match], placement: Placement) -> dict[str, str]:
    sides = {}
    for entry, (named, *_) in matches:
        write = placement[entry]
        if graph.final(write) != write:
            sides[entry.name] = BEFORE if write == named else BETWEEN
        elif write != named:
            sides[entry.name] = AFTER
    return sides


def _probe(
    graph: Graph, matches: list[Match], inputs: Mapping[Write, Blob], progress: Progress
) -> dict[Entry, dict[Write, float]]:
    """Each entry's distance from its candidates, relative to its norm.

    The net is run, taking up the reference's values wherever it is clear what they are.
    """
    by_end: dict[Write, list[Match]] = {}
    for match in matches:
        if match.candidates[0] not in inputs:  # it would only be compared with itself
            by_end.setdefault(match.candidates[-1], []).append(match)
    wanted = {write for match in matches for write in match.candidates if len(match.candidates) > 1}
    values: dict[Write, Blob] = {}
    samples: dict[Write, Array] = {}
    evidence = {}
    for index in progress("Reading names", range(max(wanted).node + 1)):
        writes = graph.writes(index)
        for write, blob in zip(writes, _probe_node(graph, index, values, inputs), strict=True):
            values[write] = blob
            ours = blob.host_array()
            if write in wanted:
                samples[write] = _sample(ours)
            for entry, candidates in by_end.get(write, ()):
                array = as_shape(entry.read().array, ours.shape)
                if array is None:
                    array = entry.read().array
                elif len(candidates) == 1:
                    values[write] = adopt(array)
                if write in wanted:
                    sample = _sample(array)
                    distances = {each: _distance(samples[each], sample) for each in candidates}
                    evidence[entry] = distances
                    is_end = _fits(distances[write], min(distances.values()))
                    if array.shape == ours.shape and is_end:
                        values[write] = adopt(array)
        graph.release(index, values)
    return evidence


def _probe_node(
    graph: Graph, index: int, values: Mapping[Write, Blob], inputs: Mapping[Write, Blob]
) -> list[Blob]:
    node = graph.nodes[index]
    if node.type == "Input":
        return [inputs[write] for write in graph.writes(index)]
    try:
        return run(node, [values[source] for source in graph.sources[index]])
    except CaffeError:  # on values that the check proper will report
        return [Blob(blob.shape) for blob in node.top]


def _sample(array: Array) -> Array:
    flat = array.reshape(-1)
    return flat[:: flat.size // _SAMPLES | 1].astype(np.float64)


def _distance(ours: Array, reference: Array) -> float:
    if ours.size != reference.size:
        return math.inf
    finite = np.isfinite(ours) & np.isfinite(reference)
    ours, reference = ours[finite], reference[finite]
    norm = np.linalg.norm(reference) or np.linalg.norm(ours) or 1.0
    distance = float(np.linalg.norm(ours - reference) / norm)
    return distance if math.isfinite(distance) and finite.any() else math.inf

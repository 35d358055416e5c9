"""Works out whether each entry holds its value before or after the in-place layers on its blob."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from ..blob import Blob
from ..device import Array, Shape
from ..errors import CaffeError
from .dumps import Entry
from .graph import Graph, Write, adopt, run
from .names import Match
from .progress import Progress

Placement: TypeAlias = dict[Entry, Write]

BEFORE, AFTER, BETWEEN = "before", "after", "between"
_SAMPLES = 1 << 16
_RECOGNISABLE = 0.5
"""A relative distance beyond which an entry does not even resemble a candidate."""


class _Evidence(NamedTuple):
    distances: list[float]
    """From each candidate, relative to the entry's norm."""
    digest: int

    @property
    def best(self) -> int:
        return int(np.argmin(self.distances))

    def allows(self, candidate: int) -> bool:
        return self.distances[candidate] <= 2 * min(self.distances) + 1e-6

    @property
    def vote(self) -> str | None:
        """None if the in-place layers make no difference."""
        allowed = (self.allows(0), self.allows(-1))
        return {(True, False): BEFORE, (False, True): AFTER, (False, False): BETWEEN}.get(allowed)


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


def placements(
    graph: Graph,
    matches: list[Match],
    inputs: Mapping[Write, Blob],
    tolerance: float,
    progress: Progress,
) -> list[Placement]:
    """The likeliest reading of the dump, then any others worth trying should that one fail."""
    fixed = {match.entry: match.candidates[0] for match in matches}
    open_matches = [match for match in matches if len(match.candidates) > 1]
    if not open_matches:
        return [fixed]
    evidence = _probe(graph, matches, inputs, progress)
    distances = {entry: min(found.distances) for entry, found in evidence.items()}
    certain = {entry for entry in evidence if distances[entry] <= max(5 * tolerance, 1e-3)}
    resembling = {entry for entry in evidence if distances[entry] < _RECOGNISABLE}
    votes = _votes(evidence, certain)
    habit = max((AFTER, BEFORE), key=(votes or _votes(evidence, resembling)).__getitem__)
    is_mixed = len(votes) > 1 or BETWEEN in votes
    contents: dict[Write, set[int]] = {}
    for entry, candidates in matches:
        if entry in evidence:
            contents.setdefault(candidates[-1], set()).add(evidence[entry].digest)

    def usual(candidates: list[Write], habit: str) -> int:
        # Entries of one chain that differ from each other cannot all hold its end.
        return 0 if habit == BEFORE or len(contents.get(candidates[-1], ())) > 1 else -1

    def likeliest(entry: Entry, candidates: list[Write]) -> int:
        if entry not in evidence:
            return 0
        choice, found = usual(candidates, habit), evidence[entry]
        trusted = entry in certain or (is_mixed and entry in resembling)
        shares_chain = len(contents[candidates[-1]]) > 1
        if shares_chain and not found.allows(-1):
            return choice
        return found.best if trusted and not found.allows(choice) else choice

    def uniform(side: str) -> Placement:
        return fixed | {m.entry: m.candidates[usual(m.candidates, side)] for m in open_matches}

    # A dump that is consistent with itself comes first: a missing ReLU looks like an exception.
    readings = [
        uniform(habit),
        fixed | {m.entry: m.candidates[likeliest(*m)] for m in open_matches},
    ]
    if not votes:
        readings.append(uniform(AFTER if habit == BEFORE else BEFORE))
    return [one for index, one in enumerate(readings) if one not in readings[:index]]


def _votes(evidence: Mapping[Entry, _Evidence], voters: set[Entry]) -> Counter[str]:
    return Counter(vote for entry in voters if (vote := evidence[entry].vote))


def describe(matches: list[Match], placement: Placement) -> dict[str, str]:
    sides = {}
    for entry, candidates in matches:
        if len(candidates) > 1:
            ends = {candidates[0]: BEFORE, candidates[-1]: AFTER}
            sides[entry.name] = ends.get(placement[entry], BETWEEN)
    return sides


def _probe(
    graph: Graph, matches: list[Match], inputs: Mapping[Write, Blob], progress: Progress
) -> dict[Entry, _Evidence]:
    """Run the net, taking up the reference's values wherever it is clear what they are."""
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
                    distances = [_distance(samples[each], sample) for each in candidates]
                    evidence[entry] = _Evidence(distances, hash(sample.tobytes()))
                    if array.shape == ours.shape and evidence[entry].allows(-1):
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

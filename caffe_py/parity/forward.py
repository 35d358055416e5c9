"""Runs each layer on the reference's values of its inputs, and judges what comes out."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..blob import Blob
from ..device import Array, Shape
from ..errors import CaffeError
from .accumulated import real_values
from .arrays import Precision, Stored
from .comparison import SAFETY, Comparison, compare, sensitivity
from .detections import COLUMNS
from .dumps import Entry
from .graph import Graph, Write, adopt, is_random, run, to_blob
from .group import Group
from .placement import Placement, as_shape
from .progress import Progress
from .result import AMPLIFIES, NOT_FINITE, ON_OUR_INPUT, RANDOM, LayerResult, Status
from .tolerances import Tolerances

_NOT_IN_REFERENCE = "not in the reference, nor is any layer after it"
_OTHER_SHAPE = "the reference's input to it has another shape"
_LOST_INPUT = "the reference holds the net's input only after its in-place layers"
_FEW_VALUES = 64
"""Below this, one draw of noise says too little about an output."""


class Failure(NamedTuple):
    row: LayerResult
    write: Write
    entry: Entry


@dataclass
class _Verdict:
    comparison: Comparison
    entry: Entry
    stored: Stored
    ours: Array
    status: Status = "ok"


class ForwardCheck:
    """One reading of the dump, judged. The net's real forward pass must have run."""

    def __init__(
        self,
        graph: Graph,
        placement: Placement,
        inputs: Mapping[Write, Blob],
        input_entries: Mapping[Write, Entry],
        tolerances: Tolerances,
        taps: Mapping[Write, Blob],
    ) -> None:
        self.graph, self.placement = graph, placement
        self._inputs, self._tolerances, self._taps = inputs, tolerances, taps
        self.observed = _by_write(graph, placement)
        self._doubts: dict[Write, str] = {}
        """Why a layer that reads this value cannot be blamed for failing."""
        for write, entry in input_entries.items():
            if placement.get(entry, write) != write and graph.final(write) != write:
                self._doubts[write] = _LOST_INPUT
            self.observed.setdefault(write, [entry])
        self._has_real_pass, self._has_met_nan = not self._doubts, False
        self._shapes: dict[Write, Shape] = {}
        self._fed: dict[Write, tuple[Entry, Precision]] = {}
        self._ours_instead: dict[Write, Blob] = {}
        """Our value wherever the reference's failed."""
        self._overrides: dict[Write, float] = {}
        self.rows: list[LayerResult] = []
        self.failures: list[Failure] = []

    def run(self, progress: Progress) -> "ForwardCheck":
        graph = self.graph
        ends = [write.node for write in self.observed]
        needed = set(graph.behind(ends, (), shapes=True))
        checked = set(graph.behind(ends, (), shapes=False))
        real = real_values(graph, {**self._inputs, **self._taps}, self.observed)
        values: dict[Write, Blob] = {}
        for index in progress("Comparing", range(len(graph.nodes))):
            node, real_tops = graph.nodes[index], next(real)
            first = node.top[0].shape if node.top else ()
            row = LayerResult(node.name, node.type, "".join(node.top_names[:1]), first, "grouped")
            if index not in checked:
                row.status, row.notes = "skipped", [_NOT_IN_REFERENCE]
            self._has_real_pass &= not is_random(node)
            if index in needed:
                self._step(index, row, values, real_tops)
            if node.top and (node.type != "Split" or row.status == "failed"):
                self.rows.append(row)
            graph.release(index, values)
        return self

    def _step(
        self, index: int, row: LayerResult, values: dict[Write, Blob], real: Mapping[Write, Blob]
    ) -> None:
        graph = self.graph
        bottoms = [values[source] for source in graph.sources[index]]
        doubt, override = self._inherited(index)
        try:
            is_input = graph.nodes[index].type == "Input"
            writes = graph.writes(index)
            tops = (
                [self._inputs[w] for w in writes] if is_input else run(graph.nodes[index], bottoms)
            )
        except CaffeError as error:
            if not self._ours_instead:
                raise
            tops = [to_blob(blob.host_array()) for blob in graph.nodes[index].top]
            doubt = doubt or f"it cannot run on the reference's values: {error}"
        verdicts = []
        for write, top in zip(graph.writes(index), tops, strict=True):
            values[write], self._shapes[write] = top, top.shape
            if write not in self.observed:
                if doubt:
                    self._doubts[write] = doubt
                if override is not None:
                    self._overrides[write] = override
                continue
            tolerance = self._tolerances.default if override is None else override
            found = [
                self._judge(write, e, bottoms, top, tolerance, doubt) for e in self.observed[write]
            ]
            verdict = max(found, key=_severity)
            values[write] = self._take_up(write, verdict, top)
            verdicts.append((write, verdict))
        if verdicts:
            write, verdict = max(verdicts, key=lambda pair: _severity(pair[1]))
            self._fill(row, write, verdict, bottoms, real[write])

    def _inherited(self, index: int) -> tuple[str | None, float | None]:
        """The doubt and the tolerance that the layer's group brings to it."""
        graph = self.graph
        doubts = [self._doubts[w] for w in graph.value_sources(index) if w in self._doubts]
        doubts += [
            _OTHER_SHAPE for w in graph.sources[index] if self._doubts.get(w) == _OTHER_SHAPE
        ]
        doubts += [RANDOM] * is_random(graph.nodes[index])
        overrides = [self._overrides.get(w) for w in graph.value_sources(index)]
        overrides.append(self._tolerances.overrides.get(index))
        stated = [value for value in overrides if value is not None]
        return next(iter(doubts), None), max(stated, default=None)

    def _judge(
        self,
        write: Write,
        entry: Entry,
        bottoms: list[Blob],
        top: Blob,
        tolerance: float,
        doubt: str | None,
    ) -> _Verdict:
        node, stored, ours = self.graph.nodes[write.node], entry.read(), top.host_array()
        verdict = _Verdict(compare(node, bottoms, ours, stored, tolerance), entry, stored, ours)
        if verdict.comparison.passed:
            return verdict
        groups = [] if doubt in (RANDOM, _LOST_INPUT) else self.groups(write, stored)
        for attempt, group in enumerate(groups):
            with suppress(CaffeError):
                second = self._second_look(group, stored, tolerance)
                if second.passed:
                    second.notes += [ON_OUR_INPUT] * attempt
                    return _Verdict(second, entry, stored, group.output)
                errors = (c.metrics.needed_tolerance for c in (verdict.comparison, second))
                if attempt and 2 * next(errors) >= next(errors):
                    verdict.ours = group.output
        verdict.status = "failed"
        if self._has_met_nan and not np.isfinite(ours).all():
            doubt = NOT_FINITE  # max pooling turns NaN into huge numbers, which overflow later
        has_new_nan = doubt != NOT_FINITE and np.isnan(stored.array).any()
        if doubt and not has_new_nan:
            verdict.status, verdict.comparison.notes = "skipped", [doubt]
        return verdict

    def _second_look(self, group: Group, stored: Stored, tolerance: float) -> Comparison:
        """Compare again, allowing for how much these very layers amplify rounding."""
        node, bottoms = self.graph.nodes[group.end.node], group.bottoms(group.end.node)
        found = compare(node, bottoms, group.output, stored, tolerance)
        precisions = {w: self._fed.get(w, (None, Precision()))[1] for w in group.inputs}
        if found.passed or node.type == "Input" or (found.metrics.problem and not found.boxes):
            return found
        preset = self._tolerances.preset.rounding_at(tolerance)
        draws = range(4 if group.output.size < _FEW_VALUES else 1)
        noisy = (group.rounded_otherwise(precisions, preset, seed) for seed in draws)
        allowed = SAFETY * max(sensitivity(node, group.output, each, tolerance) for each in noisy)
        if allowed > tolerance:
            again = compare(node, bottoms, group.output, stored, allowed)
            if again.passed:
                again.notes.append(AMPLIFIES)
                return again
        return found

    def groups(self, write: Write, stored: Stored) -> list[Group]:
        """What leads to a write: fed the reference, then, if that had failed, fed our values."""
        graph, nodes = self.graph, self._group_nodes(write, stored)
        if graph.nodes[write.node].type == "Input":
            return [Group(graph, nodes, write, {write: self._inputs[write]}, self._shapes)]
        sources = {w for node in nodes for w in graph.sources[node] if w in self._fed}
        inputs = {w: self._reference_value(w) for w in sorted(sources)}
        repaired = {w: self._ours_instead[w] for w in inputs if w in self._ours_instead}
        choices = [inputs, inputs | repaired] if repaired else [inputs]
        return [Group(graph, nodes, write, choice, self._shapes) for choice in choices]

    def _group_nodes(self, write: Write, stored: Stored) -> list[int]:
        has_other_size = stored.array.size != np.prod(self._shapes[write])
        return self.graph.behind([write.node], self.observed, shapes=bool(has_other_size))

    def _reference_value(self, write: Write) -> Blob:
        array = self._usable(write, self._fed[write][0].read().array)
        return self._ours_instead[write] if array is None else adopt(array)

    def _usable(self, write: Write, array: Array) -> Array | None:
        if self.graph.nodes[write.node].type == "DetectionOutput":
            return None if array.size % COLUMNS else array.reshape(1, 1, -1, COLUMNS)
        return as_shape(array, self._shapes[write])

    def _take_up(self, write: Write, verdict: _Verdict, top: Blob) -> Blob:
        """The value that later layers are fed."""
        self._fed[write] = verdict.entry, verdict.stored.precision
        array = self._usable(write, verdict.stored.array)
        if verdict.status != "ok":
            self._ours_instead[write] = to_blob(verdict.ours)
            if array is None:
                self._doubts[write] = _OTHER_SHAPE
            elif not np.isfinite(array).all():
                self._doubts[write], self._has_met_nan = NOT_FINITE, True
        return top if array is None else adopt(array)

    def _fill(
        self, row: LayerResult, write: Write, verdict: _Verdict, bottoms: list[Blob], real: Blob
    ) -> None:
        graph, found = self.graph, verdict.comparison
        node = graph.nodes[write.node]
        row.blob, row.shape, row.entry = (
            graph.blob_name(write),
            self._shapes[write],
            verdict.entry.label,
        )
        row.status = "input" if node.type == "Input" and verdict.status == "ok" else verdict.status
        row.tolerance, row.notes, row.boxes = found.tolerance, found.notes, found.boxes
        if row.status in ("ok", "failed"):
            row.own = found.metrics
        if row.own and self._has_real_pass and node.type != "Split":
            real_bottoms = node.bottom if node.type == "DetectionOutput" else bottoms
            whole = compare(node, real_bottoms, real.host_array(), verdict.stored, found.tolerance)
            row.accumulated, row.accumulated_boxes = whole.metrics, whole.boxes
        if row.status == "failed":
            members = [graph.nodes[i] for i in self._group_nodes(write, verdict.stored)]
            row.group = [each.name for each in members if each.type != "Split" or each is node]
            self.failures.append(Failure(row, write, verdict.entry))


def _severity(verdict: _Verdict) -> tuple[bool, bool, float]:
    error = verdict.comparison.metrics.needed_tolerance
    return verdict.status == "failed", verdict.status == "skipped", error


def _by_write(graph: Graph, placement: Placement) -> dict[Write, list[Entry]]:
    """The entries of each write. A Split's top stands for its bottom where that has none."""
    observed: dict[Write, list[Entry]] = {}
    for entry, write in placement.items():
        observed.setdefault(write, []).append(entry)
    for index, node in reversed(list(enumerate(graph.nodes))):
        if node.type == "Split" and graph.sources[index][0] not in observed:
            copies = [e for write in graph.writes(index) for e in observed.pop(write, ())]
            if copies:
                observed[graph.sources[index][0]] = copies
    return observed

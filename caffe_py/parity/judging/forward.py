"""Runs each layer on the reference's values of its inputs, and judges what comes out."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ...blob import Blob
from ...errors import CaffeError
from ...net.node import Node
from ...plan.graph import Step, Value
from ...runtime.device import Array, Shape
from ..pairing.placement import Placement, as_shape
from ..progress import Progress
from ..result import NOT_FINITE, ON_OUR_INPUT, RANDOM, LayerResult, Status
from ..running import adopt, as_read, run, to_blob
from ..sources.arrays import Precision, Stored
from ..sources.dumps import Entry
from ..sources.rows import detection_rows
from ..traced import NetGraph
from .accumulated import RealPass
from .comparison import Comparison
from .group import Group
from .rule import Errors, Ruling
from .simulation import Ports, as_rounded, sound_ports
from .tolerances import Tolerances

_NOT_IN_REFERENCE = "not in the reference, nor is any layer after it"
_OTHER_SHAPE = "the reference's input to it has another shape"
_LOST_INPUT = "the reference holds the net's input only after its in-place layers"
_NOT_EXERCISED = "not exercised, as no box is on both sides"
_SEVERITY: list[Status] = ["ok", "skipped", "inconclusive", "failed"]


class Suspect(NamedTuple):
    """A layer that failed or is inconclusive."""

    row: LayerResult
    value: Value
    entry: Entry
    ruling: Ruling


class _Outcome(NamedTuple):
    value: Value
    entry: Entry
    comparison: Comparison
    status: Status
    notes: list[str]
    ours: Array

    @property
    def severity(self) -> tuple[int, float]:
        return _SEVERITY.index(self.status), self.comparison.ruling.metrics.needed_tolerance


class ForwardCheck:
    """One reading of the dump, judged."""

    def __init__(
        self,
        real: RealPass,
        placement: Placement,
        input_entries: Mapping[Value, Entry],
        tolerances: Tolerances,
    ) -> None:
        self.graph, self.placement = real.graph, placement
        self._real, self._tolerances = real, tolerances
        self.observed = _by_value(self.graph, placement)
        self._doubts: dict[Value, str] = {}
        """Why a layer that reads this value cannot be blamed for failing."""
        for value, entry in input_entries.items():
            if placement.get(entry, value) != value and self.graph.final[value] != value:
                self._doubts[value] = _LOST_INPUT
            self.observed.setdefault(value, [entry])
        self._has_real_pass, self._has_met_nan = not self._doubts, False
        self._shapes: dict[Value, Shape] = {}
        self._entries: dict[Value, Entry] = {}
        self.precisions: dict[Value, Precision] = {}
        self._ours_instead: dict[Value, Blob] = {}
        """Our value wherever the reference's failed."""
        self._ports = cache(sound_ports)
        self.rows: list[LayerResult] = []
        self.statuses: dict[Step, Status] = {}
        self.suspects: list[Suspect] = []
        self.drifts: dict[Value, tuple[Entry, Errors]] = {}
        """Where the real pass is further from the reference than the layer alone may be."""

    @property
    def failures(self) -> list[Suspect]:
        return [suspect for suspect in self.suspects if suspect.row.status == "failed"]

    def run(self, progress: Progress) -> "ForwardCheck":
        graph = self.graph
        needed = set(graph.behind(self.observed, shapes=True))
        checked = set(graph.behind(self.observed))
        read_real = self._real.reader(self.observed)
        values: dict[Value, Blob] = {}
        rows = {}
        for index in progress("Comparing", range(len(graph.steps))):
            step, node = graph.steps[index], graph.net.nodes[index]
            first = node.top[0].shape if node.top else ()
            row = LayerResult(node.name, node.type, "".join(node.top_names[:1]), first, "grouped")
            if step not in checked:
                row.status, row.notes = "skipped", [_NOT_IN_REFERENCE]
            self._has_real_pass &= not node.layer.is_random
            if step in needed:
                outcome = self._step(step, row, values)
                if outcome and row.own and self._has_real_pass and not node.is_split:
                    self._accumulate(row, outcome, read_real(outcome.value))
            rows[step] = row
            graph.release(step, values)
        self._list(rows)
        return self

    def _list(self, rows: dict[Step, LayerResult]) -> None:
        """A layer that is grouped only with layers that could not be compared was not either."""
        graph = self.graph
        judged = [step for step, row in rows.items() if row.status not in ("grouped", "skipped")]
        reached = set(graph.behind((v for step in judged for v in step.reads), self.observed))
        for step, row in rows.items():
            if row.status == "grouped" and step not in reached:
                row.status, row.notes = "skipped", ["nor was the layer that it is grouped with"]
            self.statuses[step] = row.status
            if step.outputs and is_listed(graph.nodes[step], row):
                self.rows.append(row)

    def _step(self, step: Step, row: LayerResult, values: dict[Value, Blob]) -> _Outcome | None:
        node = self.graph.nodes[step]
        bottoms = as_read(node, (values[source] for source in step.inputs))
        doubt = self._inherited_doubt(step)
        try:
            fed = self._real.inputs
            tops = [fed[value] for value in step.outputs] if node.is_input else run(node, bottoms)
        except CaffeError as error:
            if not self._ours_instead:
                raise
            tops = [to_blob(blob.host_array()) for blob in node.top]
            doubt = doubt or f"it cannot run on the reference's values: {error}"
        outcomes = []
        for value, top in zip(step.outputs, tops, strict=True):
            values[value], self._shapes[value] = top, top.shape
            if value in self.observed:
                found = (self._judge(value, e, top, bottoms, doubt) for e in self.observed[value])
                outcomes.append(max(found, key=lambda outcome: outcome.severity))
                values[value] = self._take_up(outcomes[-1], top)
            elif doubt:
                self._doubts[value] = doubt
        worst = max(outcomes, key=lambda outcome: outcome.severity, default=None)
        if worst:
            self._fill(row, worst)
        return worst

    def _inherited_doubt(self, step: Step) -> str | None:
        for source in step.reads:
            if source in self._doubts:
                return self._doubts[source]
        if any(self._doubts.get(source) == _OTHER_SHAPE for source in step.inputs):
            return _OTHER_SHAPE
        return RANDOM if self.graph.nodes[step].layer.is_random else None

    def _judge(
        self, value: Value, entry: Entry, top: Blob, bottoms: list[Blob], doubt: str | None
    ) -> _Outcome:
        stored, ours = entry.read(), top.host_array()
        first, *repaired = self.comparisons(value, stored)
        first.group.ending = ours, bottoms
        ruling = first.ruling
        outcome = _Outcome(value, entry, first, ruling.status, ruling.errors.notes, ours)
        if ruling.status != "failed" and not (doubt and ruling.status == "inconclusive"):
            boxes = ruling.errors.boxes
            if ruling.passed and boxes and not (len(boxes.ours) and len(boxes.reference)):
                return outcome._replace(status="skipped", notes=[_NOT_EXERCISED])
            return outcome
        # An entry may be wrong in the dump alone, which is no fault of the layers that read it.
        for second in repaired if doubt not in (RANDOM, _LOST_INPUT) else ():
            with suppress(CaffeError):
                if second.ruling.passed:
                    notes = [*second.ruling.errors.notes, ON_OUR_INPUT]
                    return _Outcome(value, entry, second, "ok", notes, second.group.output)
                if second.ruling.metrics.needed_tolerance <= 2 * ruling.metrics.needed_tolerance:
                    outcome = outcome._replace(ours=second.group.output)
        if self._has_met_nan and not np.isfinite(ours).all():
            doubt = NOT_FINITE  # max pooling turns NaN into huge numbers, which overflow later
        has_new_nan = doubt != NOT_FINITE and np.isnan(stored.array).any()
        if doubt and not has_new_nan:
            return outcome._replace(status="skipped", notes=[doubt])
        return outcome._replace(notes=[])

    def comparisons(self, value: Value, stored: Stored) -> list[Comparison]:
        """What leads to a value: fed the reference, then, if that had failed, fed our values."""
        graph = self.graph
        step, has_its_size = (
            graph.writer[value],
            stored.array.size == math.prod(self._shapes[value]),
        )
        if step not in graph.varying:  # priors are held to float32, but may be stored in less
            stored = as_rounded(stored, self._tolerances.preset)
        shapes = not (has_its_size or graph.has_boxes(value))
        steps = [*graph.behind(step.inputs if shapes else step.reads, self.observed, shapes), step]
        sources = {source for each in steps for source in each.inputs if source in self._entries}
        ways: list[tuple[Callable[[Value], Blob], Ports]] = [(self._reference_value, self._ports)]
        if graph.nodes[step].is_input:
            sources, ways = {value}, [(self._real.inputs.__getitem__, self._ports)]
        elif any(source in self._ours_instead for source in sources):
            ways.append((self._repaired_value, cache(sound_ports)))
        return [
            Comparison(
                Group(graph, steps, value, partial(self._read_all, read, sources), self._shapes),
                stored,
                self._tolerances,
                self.precisions,
                ports,
            )
            for read, ports in ways
        ]

    def _read_all(self, read: Callable[[Value], Blob], sources: set[Value]) -> dict[Value, Blob]:
        return {source: read(source) for source in sorted(sources, key=self.graph.order)}

    def _reference_value(self, value: Value) -> Blob:
        array = self._usable(value, self._entries[value].read().array)
        return self._ours_instead[value] if array is None else adopt(array)

    def _repaired_value(self, value: Value) -> Blob:
        return self._ours_instead.get(value) or self._reference_value(value)

    def _usable(self, value: Value, array: Array) -> Array | None:
        if self.graph.has_boxes(value):
            rows = detection_rows(array)
            return None if rows is None else rows[np.newaxis, np.newaxis]
        return as_shape(array, self._shapes[value])

    def _take_up(self, outcome: _Outcome, top: Blob) -> Blob:
        """The value that later layers are fed."""
        value, stored = outcome.value, outcome.comparison.stored
        self._entries[value], self.precisions[value] = outcome.entry, stored.precision
        array = self._usable(value, stored.array)
        if outcome.status in ("failed", "skipped"):
            self._ours_instead[value] = to_blob(outcome.ours)
            if array is None:
                self._doubts[value] = _OTHER_SHAPE
            elif not np.isfinite(array).all():
                self._doubts[value], self._has_met_nan = NOT_FINITE, True
        return top if array is None or not array.size else adopt(array)

    def _fill(self, row: LayerResult, outcome: _Outcome) -> None:
        graph, value, comparison = self.graph, outcome.value, outcome.comparison
        node = graph.node_of(value)
        row.blob, row.shape = value.name, self._shapes[value]
        row.entry, row.notes = outcome.entry.label, outcome.notes
        row.status = "input" if node.is_input and outcome.status == "ok" else outcome.status
        if row.status in ("input", "skipped"):
            return
        comparison.ruling.report(row, comparison.channels)
        if row.status != "ok":
            members = [graph.nodes[step] for step in comparison.group.steps]
            row.group = [each.name for each in members if not each.is_split or each is node]
            self.suspects.append(Suspect(row, value, outcome.entry, comparison.ruling))

    def _accumulate(self, row: LayerResult, outcome: _Outcome, real: Array) -> None:
        comparison = outcome.comparison
        meter = self._real.meter(outcome.value, real, comparison.preset)
        returned = self._real.returned.get(outcome.entry)
        errors = meter.errors(returned.read() if returned else comparison.stored)
        row.accumulated, row.accumulated_boxes = errors.metrics, errors.boxes
        if row.status == "ok" and not comparison.ruling.allows(errors):
            # A small output is held more tightly only if nothing on the way to it was compared.
            first = comparison.group.steps[0].inputs
            is_small = errors.is_small and all(source in self._real.inputs for source in first)
            entry = returned or outcome.entry
            self.drifts[outcome.value] = entry, replace(errors, is_small=is_small)


def is_listed(node: Node, row: LayerResult) -> bool:
    return not node.is_split or row.status in ("failed", "inconclusive")


def _by_value(graph: NetGraph, placement: Placement) -> dict[Value, list[Entry]]:
    """The entries of each value. A Split's top stands for its bottom where that has none."""
    observed: dict[Value, list[Entry]] = {}
    for entry, value in placement.items():
        observed.setdefault(value, []).append(entry)
    for step, node in reversed(graph.nodes.items()):
        if node.is_split and step.inputs[0] not in observed:
            copies = [entry for copy in step.outputs for entry in observed.pop(copy, ())]
            if copies:
                observed[step.inputs[0]] = copies
    return observed

"""Runs each layer on the reference's values of its inputs, and judges what comes out."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ...blob import Blob
from ...errors import CaffeError
from ...plan import ops
from ...runtime.device import Array, Shape
from ..pairing.placement import Placement, as_shape
from ..progress import Progress
from ..result import NOT_FINITE, ON_OUR_INPUT, RANDOM, LayerResult, Status
from ..running import Graph, Write, adopt, is_random, run, to_blob
from ..sources.arrays import Precision, Stored
from ..sources.dumps import Entry
from ..sources.rows import detection_rows
from .accumulated import RealPass
from .comparison import Comparison
from .group import Group
from .rule import Errors, Ruling
from .simulation import Ports, sound_ports
from .tolerances import Tolerances

_NOT_IN_REFERENCE = "not in the reference, nor is any layer after it"
_OTHER_SHAPE = "the reference's input to it has another shape"
_LOST_INPUT = "the reference holds the net's input only after its in-place layers"
_NOT_EXERCISED = "not exercised, as no box is on both sides"
_SEVERITY: list[Status] = ["ok", "skipped", "inconclusive", "failed"]


class Suspect(NamedTuple):
    """A layer that failed or is inconclusive."""

    row: LayerResult
    write: Write
    entry: Entry
    ruling: Ruling


class _Outcome(NamedTuple):
    write: Write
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
        input_entries: Mapping[Write, Entry],
        tolerances: Tolerances,
    ) -> None:
        self.graph, self.placement = real.graph, placement
        self._real, self._tolerances = real, tolerances
        self.observed = _by_write(self.graph, placement)
        self._doubts: dict[Write, str] = {}
        """Why a layer that reads this value cannot be blamed for failing."""
        for write, entry in input_entries.items():
            if placement.get(entry, write) != write and self.graph.final(write) != write:
                self._doubts[write] = _LOST_INPUT
            self.observed.setdefault(write, [entry])
        self._has_real_pass, self._has_met_nan = not self._doubts, False
        self._shapes: dict[Write, Shape] = {}
        self._entries: dict[Write, Entry] = {}
        self.precisions: dict[Write, Precision] = {}
        self._ours_instead: dict[Write, Blob] = {}
        """Our value wherever the reference's failed."""
        self._ports = cache(sound_ports)
        self.rows: list[LayerResult] = []
        self.statuses: dict[int, Status] = {}
        """By node."""
        self.suspects: list[Suspect] = []
        self.drifts: dict[Write, tuple[Entry, Errors]] = {}
        """Where the real pass is further from the reference than the layer alone may be."""

    @property
    def failures(self) -> list[Suspect]:
        return [suspect for suspect in self.suspects if suspect.row.status == "failed"]

    def run(self, progress: Progress) -> "ForwardCheck":
        graph = self.graph
        ends = [write.node for write in self.observed]
        needed = set(graph.behind(ends, (), shapes=True))
        checked = set(graph.behind(ends, (), shapes=False))
        real = self._real.values(self.observed)
        values: dict[Write, Blob] = {}
        rows = []
        for index in progress("Comparing", range(len(graph.nodes))):
            node, real_tops = graph.nodes[index], next(real)
            first = node.top[0].shape if node.top else ()
            row = LayerResult(node.name, node.type, "".join(node.top_names[:1]), first, "grouped")
            if index not in checked:
                row.status, row.notes = "skipped", [_NOT_IN_REFERENCE]
            self._has_real_pass &= not is_random(node)
            if index in needed:
                self._step(index, row, values, real_tops)
            rows.append(row)
            graph.release(index, values)
        self._list(rows)
        return self

    def _list(self, rows: list[LayerResult]) -> None:
        """A layer that is grouped only with layers that could not be compared was not either."""
        graph = self.graph
        judged = [i for i, row in enumerate(rows) if row.status not in ("grouped", "skipped")]
        reached = set(graph.behind(judged, self.observed, shapes=False))
        for index, (node, row) in enumerate(zip(graph.nodes, rows, strict=True)):
            if row.status == "grouped" and index not in reached:
                row.status, row.notes = "skipped", ["nor was the layer that it is grouped with"]
            self.statuses[index] = row.status
            if node.top and (node.type != "Split" or row.status in ("failed", "inconclusive")):
                self.rows.append(row)

    def _step(
        self, index: int, row: LayerResult, values: dict[Write, Blob], real: Mapping[Write, Blob]
    ) -> None:
        graph = self.graph
        node, writes = graph.nodes[index], graph.writes(index)
        bottoms = [values[source] for source in graph.sources[index]]
        doubt = self._inherited_doubt(index)
        try:
            is_input = node.type == "Input"
            tops = [self._real.inputs[w] for w in writes] if is_input else run(node, bottoms)
        except CaffeError as error:
            if not self._ours_instead:
                raise
            tops = [to_blob(blob.host_array()) for blob in node.top]
            doubt = doubt or f"it cannot run on the reference's values: {error}"
        outcomes = []
        for write, top in zip(writes, tops, strict=True):
            values[write], self._shapes[write] = top, top.shape
            if write in self.observed:
                found = (self._judge(write, e, top, bottoms, doubt) for e in self.observed[write])
                outcomes.append(max(found, key=lambda outcome: outcome.severity))
                values[write] = self._take_up(outcomes[-1], top)
            elif doubt:
                self._doubts[write] = doubt
        if outcomes:
            worst = max(outcomes, key=lambda outcome: outcome.severity)
            self._fill(row, worst)
            if row.own and self._has_real_pass and node.type != "Split":
                self._accumulate(row, worst, real[worst.write])

    def _inherited_doubt(self, index: int) -> str | None:
        graph = self.graph
        for source in graph.value_sources(index):
            if source in self._doubts:
                return self._doubts[source]
        if any(self._doubts.get(source) == _OTHER_SHAPE for source in graph.sources[index]):
            return _OTHER_SHAPE
        return RANDOM if is_random(graph.nodes[index]) else None

    def _judge(
        self, write: Write, entry: Entry, top: Blob, bottoms: list[Blob], doubt: str | None
    ) -> _Outcome:
        stored, ours = entry.read(), top.host_array()
        first, *repaired = self.comparisons(write, stored)
        first.group.ending = ours, bottoms
        ruling = first.ruling
        outcome = _Outcome(write, entry, first, ruling.status, ruling.errors.notes, ours)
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
                    return _Outcome(write, entry, second, "ok", notes, second.group.output)
                if second.ruling.metrics.needed_tolerance <= 2 * ruling.metrics.needed_tolerance:
                    outcome = outcome._replace(ours=second.group.output)
        if self._has_met_nan and not np.isfinite(ours).all():
            doubt = NOT_FINITE  # max pooling turns NaN into huge numbers, which overflow later
        has_new_nan = doubt != NOT_FINITE and np.isnan(stored.array).any()
        if doubt and not has_new_nan:
            return outcome._replace(status="skipped", notes=[doubt])
        return outcome._replace(notes=[])

    def comparisons(self, write: Write, stored: Stored) -> list[Comparison]:
        """What leads to a write: fed the reference, then, if that had failed, fed our values."""
        graph = self.graph
        has_other_size = stored.array.size != np.prod(self._shapes[write])
        is_resized = has_other_size and not isinstance(graph.ops[write.node], ops.Detect)
        nodes = graph.behind([write.node], self.observed, shapes=bool(is_resized))
        sources = {w for node in nodes for w in graph.sources[node] if w in self._entries}
        ways: list[tuple[Callable[[Write], Blob], Ports]] = [(self._reference_value, self._ports)]
        if graph.nodes[write.node].type == "Input":
            sources, ways = {write}, [(self._real.inputs.__getitem__, self._ports)]
        elif any(source in self._ours_instead for source in sources):
            ways.append((self._repaired_value, cache(sound_ports)))
        return [
            Comparison(
                Group(graph, nodes, write, partial(_read_all, read, sources), self._shapes),
                stored,
                self._tolerances,
                self.precisions,
                ports,
            )
            for read, ports in ways
        ]

    def _reference_value(self, write: Write) -> Blob:
        array = self._usable(write, self._entries[write].read().array)
        return self._ours_instead[write] if array is None else adopt(array)

    def _repaired_value(self, write: Write) -> Blob:
        return self._ours_instead.get(write) or self._reference_value(write)

    def _usable(self, write: Write, array: Array) -> Array | None:
        if isinstance(self.graph.ops[write.node], ops.Detect):
            rows = detection_rows(array)
            return None if rows is None else rows[np.newaxis, np.newaxis]
        return as_shape(array, self._shapes[write])

    def _take_up(self, outcome: _Outcome, top: Blob) -> Blob:
        """The value that later layers are fed."""
        write, stored = outcome.write, outcome.comparison.stored
        self._entries[write], self.precisions[write] = outcome.entry, stored.precision
        array = self._usable(write, stored.array)
        if outcome.status in ("failed", "skipped"):
            self._ours_instead[write] = to_blob(outcome.ours)
            if array is None:
                self._doubts[write] = _OTHER_SHAPE
            elif not np.isfinite(array).all():
                self._doubts[write], self._has_met_nan = NOT_FINITE, True
        return top if array is None or not array.size else adopt(array)

    def _fill(self, row: LayerResult, outcome: _Outcome) -> None:
        graph, write, comparison = self.graph, outcome.write, outcome.comparison
        node = graph.nodes[write.node]
        row.blob, row.shape = graph.blob_name(write), self._shapes[write]
        row.entry, row.notes = outcome.entry.label, outcome.notes
        row.status = "input" if node.type == "Input" and outcome.status == "ok" else outcome.status
        if row.status in ("input", "skipped"):
            return
        comparison.ruling.report(row, comparison.channels)
        if row.status != "ok":
            members = [graph.nodes[index] for index in comparison.group.nodes]
            row.group = [each.name for each in members if each.type != "Split" or each is node]
            self.suspects.append(Suspect(row, write, outcome.entry, comparison.ruling))

    def _accumulate(self, row: LayerResult, outcome: _Outcome, real: Blob) -> None:
        comparison = outcome.comparison
        meter = self._real.meter(outcome.write, real.host_array(), comparison.preset)
        errors = meter.errors(comparison.stored)
        row.accumulated, row.accumulated_boxes = errors.metrics, errors.boxes
        if row.status == "ok" and not comparison.ruling.allows(errors):
            # A small output is held more tightly only if nothing on the way to it was compared.
            first = self.graph.sources[comparison.group.nodes[0]]
            is_small = errors.is_small and all(source in self._real.inputs for source in first)
            self.drifts[outcome.write] = outcome.entry, replace(errors, is_small=is_small)


def _read_all(read: Callable[[Write], Blob], writes: set[Write]) -> dict[Write, Blob]:
    return {write: read(write) for write in sorted(writes)}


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

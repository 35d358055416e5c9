"""Judges each layer's gradients, given the reference's inputs and the gradients of its tops."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...blob import Blob
from ...errors import CaffeError, FormatError
from ...net.node import Node
from ...runtime.device import Array, to_host
from ..metrics import Metrics, measure
from ..progress import Progress
from ..result import NOT_FINITE, ON_OUR_INPUT, RANDOM, LayerResult
from ..running import Graph, Write, is_random, run_wired, to_blob
from ..sources.arrays import Stored
from ..sources.dumps import Dump
from ..sources.recording import Kind
from .channels import Channels, along
from .error_map import error_map
from .rule import Ruling, rule
from .simulation import sound_ports
from .tolerances import Limits, Tolerances
from .values import ValueMeter


class _Gradient(NamedTuple):
    """What one layer's backward pass gives."""

    is_parameter: bool
    position: int

    def of(self, node: Node, bottoms: list[Blob]) -> Array:
        return to_host((node.layer.blobs if self.is_parameter else bottoms)[self.position].grad)

    def channels(self, node: Node, values: Array) -> Channels:
        return along(node.name, values.shape, axis=0 if self.is_parameter else 1)


def clear_parameter_gradients(node: Node) -> None:
    for blob in node.layer.blobs:
        blob.grad = 0


class BackwardCheck:
    def __init__(
        self, graph: Graph, dump: Dump, inputs: Mapping[Write, Blob], tolerances: Tolerances
    ) -> None:
        if not dump.recording or not any(layer.ran_backward for layer in dump.recording.layers):
            raise FormatError(
                f"{dump.source} holds no gradients. Make a recording with the recorder's or the "
                "dump command's --backward."
            )
        self._graph, self._recording = graph, dump.recording
        self._inputs, self._tolerances = inputs, tolerances
        self._positions = dump.recording.positions(graph.nodes)
        self._accumulated: dict[tuple[int, _Gradient], Metrics] = {}
        self._ours_instead: dict[Write, Array] = {}

    def run(self, progress: Progress) -> list[LayerResult]:
        """The rows in net order."""
        order = list(self._gradients)[::-1]
        if not any(map(is_random, self._graph.nodes)):
            self._run_whole_net(order, progress)
        rows = [row for index in progress("Comparing gradients", order) for row in self._own(index)]
        if not any(row.own for row in rows):
            raise FormatError("The recording has no gradient that this net computes.")
        return rows[::-1]

    @cached_property
    def _gradients(self) -> dict[int, list[_Gradient]]:
        """For each layer that runs backward on both sides, what it gives."""
        found = {}
        for index, node in enumerate(self._graph.nodes):
            if node.needs_backward and self._ran_backward(index):
                parameters = enumerate(node.layer.param_propagate_down)
                bottoms = enumerate(
                    zip(node.propagate_down, self._graph.sources[index], strict=True)
                )
                found[index] = [
                    *(
                        _Gradient(False, i)
                        for i, (flag, w) in bottoms
                        if flag and self._ran_backward(w.node)
                    ),
                    *(_Gradient(True, i) for i, flag in parameters if flag),
                ][::-1]
        return found

    def _ran_backward(self, index: int) -> bool:
        if index not in self._positions:
            return self._graph.nodes[index].type == "Input"
        return self._recording.layers[self._positions[index]].ran_backward

    def _read(self, kind: Kind, write: Write) -> Stored | None:
        node = self._graph.nodes[write.node]
        place = (self._positions[write.node], write.top) if write.node in self._positions else None
        if node.type == "Input":
            place = self._recording.first_write(node.top_names[write.top])
        has_it = place is not None and self._recording.has(kind, *place)
        return self._recording.read(kind, *place) if place and has_it else None

    def _reference(self, index: int, gradient: _Gradient) -> Stored | None:
        if gradient.is_parameter:
            return self._read("param_diff", Write(index, gradient.position))
        return self._read("top_diff", self._graph.sources[index][gradient.position])

    def _run_whole_net(self, order: list[int], progress: Progress) -> None:
        graph = self._graph
        for write, blob in self._inputs.items():
            graph.blob(write).load(blob.host_array())
        graph.net._forward(0, len(graph.nodes) - 1)
        reached: set[Blob] = set()
        for index in progress("Running backward", order):
            node = graph.nodes[index]
            for write, top in zip(graph.writes(index), node.top, strict=True):
                seed = None if top in reached else self._read("top_diff", write)
                if seed and seed.array.size == top.count:
                    top.grad = node.layer.xp.asarray(seed.array.reshape(top.shape))
            reached.update(node.bottom)
            clear_parameter_gradients(node)
            node.backward()
            for gradient in self._gradients[index]:
                if stored := self._reference(index, gradient):
                    ours = gradient.of(node, node.bottom)
                    self._accumulated[index, gradient] = measure(ours, *stored)

    def _own(self, index: int) -> Iterator[LayerResult]:
        graph, gradients = self._graph, self._gradients[index]
        node = graph.nodes[index]
        doubt = RANDOM if is_random(node) else None
        try:
            feed = self._feed(index)
            ours = self._backward(index, *feed)
            if not all(np.isfinite(array).all() for side in feed for array in side):
                doubt = NOT_FINITE
        except CaffeError as error:
            ours, doubt = {}, str(error)
        for gradient in gradients:
            row, stored = _blank_row(node, gradient), self._reference(index, gradient)
            if stored is None or gradient not in ours or doubt == RANDOM:
                row.notes = [doubt or "not in the reference"]
            else:
                found = self._judge(row, index, gradient, feed, ours[gradient], stored)
                self._fill(row, index, gradient, found, ours[gradient], stored, doubt)
            if node.type != "Split" or row.status in ("failed", "inconclusive"):
                yield row

    def _feed(self, index: int) -> tuple[list[Array], list[Array]]:
        """The reference's values of the bottoms, and its gradients of the tops."""
        graph, sides = self._graph, []
        wanted: tuple[tuple[Kind, list[Write]], ...] = (
            ("top", graph.sources[index]),
            ("top_diff", graph.writes(index)),
        )
        for kind, writes in wanted:
            found = [self._read(kind, write) for write in writes]
            if None in found:
                raise FormatError("the reference lacks its inputs or its tops' gradients")
            sides.append([stored.array for stored in found if stored])
        return sides[0], sides[1]

    def _backward(
        self, index: int, values: list[Array], diffs: list[Array]
    ) -> dict[_Gradient, Array]:
        node = self._graph.nodes[index]
        bottoms, tops = run_wired(node, [to_blob(array) for array in values])
        for top, diff in zip(tops, diffs, strict=True):
            if diff.size != top.count:
                raise FormatError(f"the reference's gradient has the shape {diff.shape}")
            top.grad = node.layer.xp.asarray(diff.reshape(top.shape))
        clear_parameter_gradients(node)
        with node.declaration:
            node.layer.backward(tops, node.propagate_down, bottoms)
        return {gradient: gradient.of(node, bottoms).copy() for gradient in self._gradients[index]}

    def _judge(
        self,
        row: LayerResult,
        index: int,
        gradient: _Gradient,
        feed: tuple[list[Array], list[Array]],
        ours: Array,
        stored: Stored,
    ) -> Ruling:
        values, diffs = feed
        ruling, writes = self._rule(index, gradient, feed, ours, stored), self._graph.writes(index)
        if not ruling.passed and any(write in self._ours_instead for write in writes):
            diffs = [self._ours_instead.get(w, diff) for w, diff in zip(writes, diffs, strict=True)]
            repaired = self._backward(index, values, diffs)[gradient]
            if (second := self._rule(index, gradient, (values, diffs), repaired, stored)).passed:
                row.notes = [ON_OUR_INPUT]
                return second
        return ruling

    def _rule(
        self,
        index: int,
        gradient: _Gradient,
        feed: tuple[list[Array], list[Array]],
        ours: Array,
        stored: Stored,
    ) -> Ruling:
        """A simulated port rounds the tops' gradients. Rounded values would move the kinks."""
        values, diffs = feed

        def changed(change: Callable[[Array], Array]) -> Array:
            return self._backward(index, values, [change(diff) for diff in diffs])[gradient]

        preset = self._tolerances.for_group([index])
        meter = ValueMeter(ours, gradient.channels(self._graph.nodes[index], ours))
        simulated = (meter.noise(changed(port.round)) for port in sound_ports(preset))
        ruling = rule(meter.errors(stored), preset, simulated)
        if ruling.status != "inconclusive":
            return ruling
        # A sum that cancels, as a bias's gradient does before BatchNorm, is all rounding. Its
        # ceiling is a fraction of what its terms would add up to with random signs.
        rng = np.random.default_rng(0)
        terms = changed(lambda diff: diff * rng.choice([-1, 1], diff.shape))
        cancelled = max(float(np.linalg.norm(terms) / (np.linalg.norm(ours) + 1e-30)), 1.0)
        ceiling = Limits(*(limit * cancelled for limit in preset.ceiling))
        return replace(ruling, preset=preset._replace(ceiling=ceiling))

    def _fill(
        self,
        row: LayerResult,
        index: int,
        gradient: _Gradient,
        found: Ruling,
        ours: Array,
        stored: Stored,
        doubt: str | None,
    ) -> None:
        if not found.passed and not gradient.is_parameter and ours.size == stored.array.size:
            self._ours_instead[self._graph.sources[index][gradient.position]] = ours
        if doubt and not found.passed:
            row.notes = [doubt]
            return
        row.status = found.status
        found.report(row, gradient.channels(self._graph.nodes[index], ours))
        row.accumulated = self._accumulated.get((index, gradient))
        if not found.passed:
            row.group, row.error_map = [row.name], error_map(ours, stored.array)


def _blank_row(node: Node, gradient: _Gradient) -> LayerResult:
    is_parameter, i = gradient
    name = f"parameter {i}" if is_parameter else f"bottom {i}"
    blob = (node.layer.blobs if is_parameter else node.bottom)[i]
    return LayerResult(node.name, node.type, name, blob.shape, "skipped")

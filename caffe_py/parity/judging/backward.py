"""Judges each layer's gradients, given the reference's inputs and the gradients of its tops."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...blob import Blob
from ...errors import CaffeError, FormatError
from ...net.node import Node
from ...plan.graph import Step, Value
from ...runtime.device import Array, to_host
from ..metrics import Metrics, measure
from ..pairing.names import recorded_places
from ..progress import Progress
from ..result import NOT_FINITE, ON_OUR_INPUT, RANDOM, LayerResult
from ..running import clear_parameter_gradients, ready_for_backward, run_wired, to_blob
from ..sources.arrays import Stored
from ..sources.dumps import Dump
from ..sources.recording import Kind
from ..traced import NetGraph
from .channels import Channels, along
from .error_map import error_map
from .forward import is_listed
from .rule import Ruling, rule
from .simulation import sound_ports
from .tolerances import Limits, Tolerances
from .values import ValueMeter


class _Feed(NamedTuple):
    """The values of a layer's bottoms, and the gradients of its tops."""

    values: list[Array]
    diffs: list[Array]


class _Gradient(NamedTuple):
    """One of those that a layer's backward pass gives."""

    step: Step
    node: Node
    is_parameter: bool
    position: int

    def blob(self, bottoms: list[Blob]) -> Blob:
        return (self.node.layer.blobs if self.is_parameter else bottoms)[self.position]

    def channels(self, values: Array) -> Channels:
        return along(self.node.name, values.shape, axis=0 if self.is_parameter else 1)

    def blank_row(self) -> LayerResult:
        node, name = self.node, f"{'parameter' if self.is_parameter else 'bottom'} {self.position}"
        return LayerResult(node.name, node.type, name, self.blob(node.bottom).shape, "skipped")


class BackwardCheck:
    def __init__(
        self, graph: NetGraph, dump: Dump, inputs: Mapping[Value, Blob], tolerances: Tolerances
    ) -> None:
        if not dump.recording or not any(layer.ran_backward for layer in dump.recording.layers):
            raise FormatError(
                f"{dump.source} holds no gradients. Make a recording with the recorder's or the "
                "dump command's --backward."
            )
        self._graph, self._recording = graph, dump.recording
        self._inputs, self._tolerances = inputs, tolerances
        positions = dump.recording.positions(graph.net.nodes)
        self._positions = {graph.steps[index]: position for index, position in positions.items()}
        self._places = recorded_places(dump.recording, graph)
        self._gradients = {
            step: self._gradients_of(step, node)[::-1]
            for step, node in graph.nodes.items()
            if node.needs_backward and self._ran_backward(step)
        }
        """For each layer that runs backward on both sides, what it gives."""
        self._accumulated: dict[_Gradient, Metrics] = {}
        self._ours_instead: dict[Value, Array] = {}

    def run(self, progress: Progress) -> list[LayerResult]:
        """The rows in net order."""
        steps, order = self._graph.steps, [step.layers[0] for step in reversed(self._gradients)]
        if not any(node.layer.is_random for node in self._graph.net.nodes):
            self._run_whole_net(order, progress)
        rows = [row for i in progress("Comparing gradients", order) for row in self._own(steps[i])]
        if not any(row.own for row in rows):
            raise FormatError("The recording has no gradient that this net computes.")
        return rows[::-1]

    def _gradients_of(self, step: Step, node: Node) -> list[_Gradient]:
        found = [
            _Gradient(step, node, False, i)
            for i, source in enumerate(self._graph.declared[step])
            if node.propagate_down[i] and self._ran_backward(self._graph.writer[source])
        ]
        parameters = enumerate(node.layer.param_propagate_down)
        return found + [_Gradient(step, node, True, i) for i, flag in parameters if flag]

    def _ran_backward(self, step: Step) -> bool:
        if step not in self._positions:
            return self._graph.nodes[step].is_input
        return self._recording.layers[self._positions[step]].ran_backward

    def _read(self, kind: Kind, place: tuple[int, int] | None) -> Stored | None:
        if place is None or not self._recording.has(kind, *place):
            return None
        return self._recording.read(kind, *place)

    def _reference(self, gradient: _Gradient) -> Stored | None:
        if gradient.is_parameter:
            return self._read("param_diff", (self._positions[gradient.step], gradient.position))
        source = self._graph.declared[gradient.step][gradient.position]
        return self._read("top_diff", self._places.get(source))

    def _run_whole_net(self, order: list[int], progress: Progress) -> None:
        graph = self._graph
        for value, blob in self._inputs.items():
            graph.blobs[value].load(blob.host_array())
        graph.net.forward_layers(0, len(graph.steps) - 1)

        def seed(index: int, top: int) -> Array | None:
            stored = self._read("top_diff", self._places.get(graph.steps[index].outputs[top]))
            return stored.array if stored else None

        indices = progress("Running backward", order)
        for index, node in ready_for_backward(graph.net.nodes, indices, seed):
            node.backward()
            for gradient in self._gradients[graph.steps[index]]:
                if stored := self._reference(gradient):
                    ours = to_host(gradient.blob(node.bottom).grad)
                    self._accumulated[gradient] = measure(ours, stored.array, stored.precision)

    def _own(self, step: Step) -> Iterator[LayerResult]:
        node = self._graph.nodes[step]
        doubt = RANDOM if node.layer.is_random else None
        try:
            feed = _Feed(self._arrays("top", step.inputs), self._arrays("top_diff", step.outputs))
            ours = self._backward(step, feed)
            if not all(np.isfinite(array).all() for side in feed for array in side):
                doubt = NOT_FINITE
        except CaffeError as error:
            ours, doubt = {}, str(error)
        for gradient in self._gradients[step]:
            row, stored = gradient.blank_row(), self._reference(gradient)
            if stored is None or gradient not in ours or doubt == RANDOM:
                row.notes = [doubt or "not in the reference"]
            else:
                ruling = self._judge(row, gradient, feed, ours[gradient], stored)
                if doubt and not ruling.passed:
                    row.notes = [doubt]
                else:
                    row.status, row.accumulated = ruling.status, self._accumulated.get(gradient)
                    ruling.report(row, gradient.channels(ours[gradient]))
                    if not ruling.passed:
                        row.group = [row.name]
                        row.error_map = error_map(ours[gradient], stored.array)
            if is_listed(node, row):
                yield row

    def _arrays(self, kind: Kind, values: list[Value]) -> list[Array]:
        found = [self._read(kind, self._places.get(value)) for value in values]
        if None in found:
            raise FormatError("the reference lacks its inputs or its tops' gradients")
        return [stored.array for stored in found if stored]

    def _backward(self, step: Step, feed: _Feed) -> dict[_Gradient, Array]:
        node = self._graph.nodes[step]
        bottoms, tops = run_wired(node, [to_blob(array) for array in feed.values])
        values = dict(zip((*bottoms, *tops), (*step.inputs, *step.outputs), strict=True))
        # As in Caffe, backward finds in a blob what later in-place layers have left there.
        for blob, value in values.items():
            if (final := self._graph.final[value]) is not value:
                left = self._read("top", self._places.get(final))
                if left and left.array.size == blob.count:
                    blob.load(left.array)
        for top, diff in zip(tops, feed.diffs, strict=True):
            if diff.size != top.count:
                raise FormatError(f"the reference's gradient has the shape {diff.shape}")
            top.grad = node.layer.xp.asarray(diff.reshape(top.shape))
        clear_parameter_gradients(node)
        with node.declaration:
            node.layer.backward(tops, node.propagate_down, bottoms)
        return {each: to_host(each.blob(bottoms).grad).copy() for each in self._gradients[step]}

    def _judge(
        self, row: LayerResult, gradient: _Gradient, feed: _Feed, ours: Array, stored: Stored
    ) -> Ruling:
        step, ruling = gradient.step, self._rule(gradient, feed, ours, stored)
        if ruling.passed:
            return ruling
        if any(value in self._ours_instead for value in step.outputs):
            feed = feed._replace(diffs=list(map(self._ours_instead.get, step.outputs, feed.diffs)))
            second = self._rule(gradient, feed, self._backward(step, feed)[gradient], stored)
            if second.passed:
                row.notes = [ON_OUR_INPUT]
                return second
        if not gradient.is_parameter and ours.size == stored.array.size:
            self._ours_instead[self._graph.declared[step][gradient.position]] = ours
        return ruling

    def _rule(self, gradient: _Gradient, feed: _Feed, ours: Array, stored: Stored) -> Ruling:
        """A simulated port rounds the tops' gradients. Rounded values would move the kinks."""

        def changed(change: Callable[[Array], Array]) -> Array:
            diffs = [change(diff) for diff in feed.diffs]
            return self._backward(gradient.step, _Feed(feed.values, diffs))[gradient]

        preset = self._tolerances.for_group([gradient.step])
        meter = ValueMeter(ours, gradient.channels(ours))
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

"""Holds the real forward pass to the rule, once no layer is wrong by itself."""

from collections.abc import Collection, Iterator
from typing import TypeAlias

import numpy as np

from ...plan import ops
from ...plan.graph import Step, Value
from ...runtime.device import Array
from ..result import Finding
from .accumulated import RealPass
from .forward import ForwardCheck
from .group import Group, advance
from .rule import Errors, Ruling, rule
from .simulation import sound_ports
from .tolerances import FLOAT32, Tolerances

_Rulings: TypeAlias = dict[Value, Ruling]

_OUR_FAULT = 4
"""If the layers one by one come this many times nearer the reference, the fused pass is wrong."""


class WholePass:
    def __init__(self, forward: ForwardCheck, real: RealPass, tolerances: Tolerances) -> None:
        self._graph, self._forward = real.graph, forward
        self._real, self._tolerances = real, tolerances
        deciding = [step for step in real.graph.steps if step.op.decides]
        self._chosen = {*deciding, *real.graph.after(v for step in deciding for v in step.outputs)}
        """Past a layer that makes a choice, such as of RoIs, rounding may change anything."""

    def findings(self) -> list[Finding]:
        """At most one, about the first layer at which the pass is too far off."""
        drifts = {}
        for value, (_, errors) in self._forward.drifts.items():
            step = self._graph.writer[value]
            if errors.metrics.worst_index is not None and np.isnan(errors.metrics.ours):
                message = f'The whole forward pass gives NaN at "{step.name}".'
                return [Finding("not_finite", message, [step.name], fails=True)]
            if self._is_comparable(step):
                drifts[value] = errors
        suspects = self._suspects(drifts) if drifts else {}
        return (self._our_fault(suspects) or self._drift(suspects)) if suspects else []

    def _is_comparable(self, step: Step) -> bool:
        """Detections are, as they are compared as sets."""
        if isinstance(step.op, ops.Detect):
            return self._chosen.isdisjoint(self._graph.writer[source] for source in step.inputs)
        return step not in self._chosen

    def _from_inputs(self, values: Collection[Value]) -> Group:
        steps, end = self._graph.behind(values, shapes=True), max(values, key=self._graph.order)
        return Group(self._graph, steps, end, lambda: self._real.inputs, {})

    def _errors(self, value: Value, values: Array) -> Errors:
        """Of the reference, if these values were ours."""
        entry, _ = self._forward.drifts[value]
        return self._real.meter(value, values, self._tolerances.preset).errors(entry.read())

    def _suspects(self, drifts: dict[Value, Errors]) -> _Rulings:
        """The drifts are in net order, so each simulated port runs once, as far as it is needed."""
        preset, group = self._tolerances.preset, self._from_inputs(drifts)
        exact, precisions = group.walk({}, {}), self._forward.precisions
        walks = {port: port.walk(group, precisions, drifts) for port in sound_ports(preset)}

        def simulated(value: Value) -> Iterator[Errors]:
            meter = self._real.meter(value, advance(exact, value), preset)
            for port, walk in walks.items():
                rounded = advance(walk, value)
                noise = meter.noise(rounded)
                if port.has_coarse_weights:
                    noise = noise.only_if_like(self._errors(value, rounded))
                yield noise

        suspects = {}
        for value, errors in drifts.items():
            is_varying = self._graph.writer[value] in self._graph.varying
            ruling = rule(errors, preset if is_varying else FLOAT32, simulated(value))
            if not ruling.passed:
                suspects[value] = ruling
        return suspects

    def _our_fault(self, suspects: _Rulings) -> list[Finding]:
        for value, stepwise in self._from_inputs(suspects).walk({}, {}):
            if ruling := suspects.get(value):
                nearer = self._errors(value, stepwise).metrics.needed_tolerance
                if nearer * _OUR_FAULT < ruling.metrics.needed_tolerance:
                    name, size = self._place(value, ruling)
                    message = "caffe-py's forward() is wrong, though each layer alone is right"
                    message += f": {size} Please report this."
                    return [Finding("forward", message, [name], fails=True)]
        return []

    def _drift(self, suspects: _Rulings) -> list[Finding]:
        """Noise inside the net does no harm if it has faded by the last layers compared."""
        graph = self._graph
        compared = {graph.writer[value] for value in self._forward.observed} - self._chosen
        last = compared.difference(graph.behind(v for step in compared for v in step.reads))
        value = next((value for value in suspects if graph.writer[value] in last), None)
        if value is None:
            return []
        name, size = self._place(value, suspects[value])
        message = f"No layer is wrong by itself, but the whole pass drifts too far: {size}"
        if self._tolerances.stated(self._from_inputs([value]).steps) is not None:
            return [Finding("drift", message, [name])]
        advice = "Try a batch of other inputs, wider calibrated ranges, or a higher precision."
        return [Finding("drift", f"{message} {advice}", [name], is_doubt=True)]

    def _place(self, value: Value, ruling: Ruling) -> tuple[str, str]:
        name, metrics = self._graph.writer[value].name, ruling.metrics
        if metrics.problem:
            return name, f'at "{name}", {metrics.problem}.'
        size = f"{metrics.relative_error:.1e} of the peak, with an SQNR of {metrics.sqnr:.0f} dB"
        return name, f'"{name}" is off by {size}.'

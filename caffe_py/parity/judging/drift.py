"""Holds the real forward pass to the rule, once no layer is wrong by itself."""

from collections.abc import Collection
from typing import TypeAlias

import numpy as np

from ...plan import ops
from ...runtime.device import Array
from ..result import Finding
from ..running import Write, decides
from .accumulated import RealPass
from .forward import ForwardCheck
from .group import Group
from .rule import Errors, Ruling
from .simulation import sound_ports
from .tolerances import FLOAT32, Tolerances

_Rulings: TypeAlias = dict[Write, Ruling]

_OUR_FAULT = 4
"""If the layers one by one come this many times nearer the reference, the fused pass is wrong."""


class WholePass:
    def __init__(self, forward: ForwardCheck, real: RealPass, tolerances: Tolerances) -> None:
        self._graph, self._forward = real.graph, forward
        self._real, self._tolerances = real, tolerances
        self._chosen = real.graph.after(i for i, op in enumerate(real.graph.ops) if decides(op))
        """Past a layer that makes a choice, such as of RoIs, rounding may change anything."""

    def findings(self) -> list[Finding]:
        """At most one, about the first layer at which the pass is too far off."""
        graph, rulings = self._graph, {}
        for write, (_, errors) in self._forward.drifts.items():
            if errors.metrics.worst_index is not None and np.isnan(errors.metrics.ours):
                name = graph.nodes[write.node].name
                message = f'The whole forward pass gives NaN at "{name}".'
                return [Finding("not_finite", message, [name], fails=True)]
            if self._is_comparable(write.node):
                preset = self._tolerances.preset if write.node in graph.varying else FLOAT32
                rulings[write] = Ruling(errors, preset)
        self._add_noise(rulings)
        suspects = {write: ruling for write, ruling in rulings.items() if not ruling.passed}
        return (self._our_fault(suspects) or self._drift(suspects)) if suspects else []

    def _is_comparable(self, node: int) -> bool:
        """Detections are, as they are compared as sets."""
        if isinstance(self._graph.ops[node], ops.Detect):
            return self._chosen.isdisjoint(source.node for source in self._graph.sources[node])
        return node not in self._chosen

    def _from_inputs(self, writes: Collection[Write]) -> Group:
        nodes = self._graph.behind([write.node for write in writes], (), shapes=True)
        return Group(self._graph, nodes, max(writes), lambda: self._real.inputs, {})

    def _errors(self, write: Write, values: Array) -> Errors:
        """Of the reference, if these values were ours."""
        entry, _ = self._forward.drifts[write]
        return self._real.meter(write, values, self._tolerances.preset).errors(entry.read())

    def _add_noise(self, rulings: _Rulings) -> None:
        """As `rule` does, but with one run of each simulated port for all the layers."""
        preset = self._tolerances.preset
        for port in sound_ports(preset):
            unsettled = {write for write, ruling in rulings.items() if not ruling.is_settled}
            if not unsettled:
                return
            group = self._from_inputs(unsettled)
            simulated = port.walk(group, self._forward.precisions, unsettled)
            for (write, exact), (_, rounded) in zip(group.walk({}, {}), simulated, strict=True):
                if write in unsettled:
                    noise = self._real.meter(write, exact.host_array(), preset).noise(rounded)
                    if port.has_coarse_weights:
                        noise = noise.only_if_like(self._errors(write, rounded))
                    rulings[write] = rulings[write].with_noise(noise)

    def _our_fault(self, suspects: _Rulings) -> list[Finding]:
        for write, stepwise in self._from_inputs(suspects).walk({}, {}):
            if ruling := suspects.get(write):
                nearer = self._errors(write, stepwise.host_array()).metrics.needed_tolerance
                if nearer * _OUR_FAULT < ruling.metrics.needed_tolerance:
                    name, size = self._place(write, ruling)
                    message = "caffe-py's forward() is wrong, though each layer alone is right"
                    message += f": {size} Please report this."
                    return [Finding("forward", message, [name], fails=True)]
        return []

    def _drift(self, suspects: _Rulings) -> list[Finding]:
        """Noise inside the net does no harm if it has faded by the last layers compared."""
        compared = {write.node for write in self._forward.observed} - self._chosen
        last = compared - self._graph.leading_to(compared)
        write = next((write for write in suspects if write.node in last), None)
        if write is None:
            return []
        name, size = self._place(write, suspects[write])
        message = f"No layer is wrong by itself, but the whole pass drifts too far: {size}"
        if self._tolerances.stated(self._from_inputs([write]).nodes) is not None:
            return [Finding("drift", message, [name])]
        advice = "Try a batch of other inputs, wider calibrated ranges, or a higher precision."
        return [Finding("drift", f"{message} {advice}", [name], is_doubt=True)]

    def _place(self, write: Write, ruling: Ruling) -> tuple[str, str]:
        name, metrics = self._graph.nodes[write.node].name, ruling.metrics
        if metrics.problem:
            return name, f'at "{name}", {metrics.problem}.'
        size = f"{metrics.relative_error:.1e} of the peak, with an SQNR of {metrics.sqnr:.0f} dB"
        return name, f'"{name}" is off by {size}.'

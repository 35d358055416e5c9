"""Holds the real forward pass to the rule, once no layer is wrong by itself."""

from collections.abc import Collection, Iterator

import numpy as np

from ..device import Array
from .accumulated import RealPass
from .channels import whole
from .forward import ForwardCheck
from .graph import Graph, Write, decides
from .group import Group
from .result import Finding
from .rule import Ruling
from .simulation import is_rounded, sound_ports
from .tolerances import FLOAT32, Tolerances
from .values import ValueMeter


def judge_whole_pass(
    forward: ForwardCheck, real: RealPass, tolerances: Tolerances
) -> Iterator[Finding]:
    """At most one finding, about the first layer at which the pass is too far off."""
    graph = real.graph
    for write, (_, errors) in forward.drifts.items():
        if errors.metrics.worst_index is not None and np.isnan(errors.metrics.ours):
            name = graph.nodes[write.node].name
            message = f'The whole forward pass gives NaN at "{name}".'
            yield Finding("not_finite", message, [name], fails=True)
            return
    # Past a layer that makes a choice, such as which boxes to keep, rounding may change anything.
    chosen = graph.after(i for i, op in enumerate(graph.ops) if decides(op))
    rulings = {
        write: Ruling(errors, tolerances.preset if is_rounded(graph, write.node) else FLOAT32)
        for write, (_, errors) in forward.drifts.items()
        if write.node not in chosen
    }
    rulings = _with_noise(rulings, forward, real, tolerances)
    suspects = {write: ruling for write, ruling in rulings.items() if not ruling.passed}
    if not suspects:
        return
    group = _from_inputs(real, suspects)
    for write, stepwise in group.walk({}, {}):
        if write in suspects:
            errors = _meter(stepwise.host_array()).errors(forward.drifts[write][0].read())
            if errors.metrics.needed_tolerance < suspects[write].metrics.needed_tolerance / 4:
                name, size = _place(graph, write, suspects[write])
                message = f"caffe-py's forward() is wrong, though each layer alone is right: {size}"
                yield Finding("forward", f"{message} Please report this.", [name], fails=True)
                return
    # Noise inside the net is no harm if it has faded by the last layers that were compared.
    inner = graph.leading_to(write.node for write in forward.observed if write.node not in chosen)
    for write in (write for write in suspects if write.node not in inner):
        name, size = _place(graph, write, suspects[write])
        message = f"No layer is wrong by itself, but the whole pass drifts too far: {size}"
        if tolerances.stated(group.nodes) is None:
            advice = "Try another input, wider calibrated ranges, or a higher precision."
            yield Finding("drift", f"{message} {advice}", [name], is_doubt=True)
        else:
            yield Finding("drift", message, [name])
        return


def _place(graph: Graph, write: Write, ruling: Ruling) -> tuple[str, str]:
    name, metrics = graph.nodes[write.node].name, ruling.metrics
    size = f"{metrics.relative_error:.1e} of the peak, with an SQNR of {metrics.sqnr:.0f} dB"
    return name, f'"{name}" is off by {size}.'


def _from_inputs(real: RealPass, writes: Collection[Write]) -> Group:
    graph, last = real.graph, max(writes)
    nodes = graph.behind([write.node for write in writes], (), shapes=True)
    return Group(graph, nodes, last, lambda: real.inputs, {})


def _with_noise(
    rulings: dict[Write, Ruling], forward: ForwardCheck, real: RealPass, tolerances: Tolerances
) -> dict[Write, Ruling]:
    """As `rule` does, but with one run of each simulated port for all the layers."""
    for port in sound_ports(tolerances.preset):
        unsettled = {write for write, ruling in rulings.items() if not ruling.is_settled}
        if not unsettled:
            break
        group = _from_inputs(real, unsettled)
        both = zip(group.walk({}, {}), port.walk(group, forward.precisions, unsettled), strict=True)
        for (write, exact), (_, rounded) in both:
            if write in unsettled:
                noise = _meter(exact.host_array()).noise(rounded)
                if port.has_coarse_weights:
                    stored = forward.drifts[write][0].read()
                    noise = noise.only_if_like(_meter(rounded).errors(stored))
                rulings[write] = rulings[write].with_noise(noise)
    return rulings


def _meter(ours: Array) -> ValueMeter:
    return ValueMeter(ours, whole(ours.shape))

"""Holds the real forward pass to the rule, once no layer is wrong by itself."""

from collections.abc import Collection, Iterator

import numpy as np

from ..device import Array
from .accumulated import RealPass
from .channels import whole
from .forward import ForwardCheck
from .graph import Write, decides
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
    compared = [w for w in forward.observed if w.node not in chosen]
    sources = [w.node for write in compared for w in graph.value_sources(write.node)]
    inner = set(graph.behind(sources, (), shapes=False))
    for status in ("failed", "inconclusive"):
        for write, ruling in rulings.items():
            # Noise inside the net is no harm if it has faded by the outputs.
            if ruling.status == status and (status == "failed" or write.node not in inner):
                yield _finding(write, ruling, forward, real, tolerances)
                return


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
                rulings[write] = rulings[write].with_noise(noise)
    return rulings


def _meter(ours: Array) -> ValueMeter:
    return ValueMeter(ours, whole(ours.shape))


def _finding(
    write: Write, ruling: Ruling, forward: ForwardCheck, real: RealPass, tolerances: Tolerances
) -> Finding:
    group, name = _from_inputs(real, [write]), real.graph.nodes[write.node].name
    stepwise = next(blob for each, blob in group.walk({}, {}) if each == write).host_array()
    errors = _meter(stepwise).errors(forward.drifts[write][0].read())
    size = f'At "{name}" it is off by {ruling.metrics.relative_error:.1e} of the peak'
    size += f", at an SQNR of {ruling.metrics.sqnr:.1f} dB."
    if errors.metrics.needed_tolerance < ruling.metrics.needed_tolerance / 2:
        message = f"caffe-py's forward() is wrong, though its layers are right one by one. {size}"
        return Finding("forward", f"{message} Please report this.", [name], fails=True)
    message = f"No layer is wrong by itself, but the whole pass drifts. {size}"
    if tolerances.stated(group.nodes) is not None:
        return Finding("drift", message, [name])
    if ruling.status == "failed":
        return Finding("drift", f"{message} No sound port drifts so far.", [name], fails=True)
    advice = "A sound port might too. Try another input, or keep more layers at a higher precision."
    return Finding("drift", f"{message} {advice}", [name], is_doubt=True)

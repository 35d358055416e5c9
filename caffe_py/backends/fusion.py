"""Merges steps into those that one kernel can run. Nothing here depends on the input's size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..maths.window import Window
from ..plan import ops, passes
from ..plan.graph import Graph, Step, Value

_POINTWISE = Window((1, 1), (1, 1), (0, 0), (1, 1))
HALVING = Window((2, 2), (2, 2), (0, 0), (1, 1))


@dataclass(eq=False)
class FusedStep(Step):
    """An operator, followed by what has been fused into it, in the order of these fields."""

    residual: Value | None = None
    activation: ops.Activation | None = None
    pool: "FusedStep | None" = None
    feeds_pointwise: bool = False
    """A depthwise convolution that only a 1x1 convolution reads."""
    is_half_read: bool = False
    """A 1x1 convolution with a residual, of which only every other row and column is read."""
    siblings: tuple["FusedStep", ...] = ()
    """Convolutions of the same input, to be computed as further channels of this one."""

    @property
    def writes(self) -> list[Value]:
        own = self.outputs if self.pool is None else self.pool.outputs
        return own + [value for sibling in self.siblings for value in sibling.outputs]


@dataclass
class Plan:
    constants: Graph
    steps: list[FusedStep]
    results: list[Value]
    """Where each of the values that were asked for is found."""

    @property
    def stored(self) -> list[Value]:
        """The results but a detector's rows, whose number no caller can know beforehand."""
        rows = {v for step in self.steps if step.op.rows_axis is not None for v in step.outputs}
        return [value for value in self.results if value not in rows]


def fuse(graph: Graph, results: Sequence[Value]) -> Plan:
    graph = passes.without_identities(passes.pruned(graph, results))
    constants, graph = passes.split_constants(graph)
    graph = passes.with_affines_folded(graph)
    return Plan(constants, _merge_siblings(_absorb_followers(graph)), graph.outputs)


def _absorb_followers(graph: Graph) -> list[FusedStep]:
    """Fold each step into the one before it, where it is the only reader of that one's output."""
    writer: dict[Value, FusedStep] = {}
    order: dict[FusedStep, None] = {}
    for step in (FusedStep(**vars(s)) for s in graph.steps if not isinstance(s.op, ops.Input)):
        hosts = (writer[v] for v in reversed(step.reads) if v in writer and graph.only_reader(v))
        host = next((host for host in hosts if _absorb(host, step)), step)
        order.pop(host, None)  # a residual may be computed later than its host was
        order[host] = None
        writer.update(dict.fromkeys(step.outputs, host))
    for step in order:
        op, reader = step.op, graph.only_reader(step.outputs[0])
        if isinstance(op, ops.Convolution) and op.weights.shape[:2] == (op.groups, 1):
            step.feeds_pointwise = op.groups > 1 and reader is not None and _is_pointwise(reader.op)
        if step.residual and _is_pointwise(op) and step.outputs[0] not in graph.outputs:
            step.is_half_read = all(_is_pointwise(r.op, 2) for r in graph.readers[step.outputs[0]])
    return list(order)


def _absorb(host: FusedStep, step: FusedStep) -> bool:
    op, host_op = step.op, host.op
    takes_activation = isinstance(host_op, ops.Linear | ops.Affine | ops.Eltwise) and not (
        isinstance(host_op, ops.Dense) and host_op.axis != 1
    )
    is_open = host.activation is None and host.pool is None
    is_plain_convolution = (
        isinstance(host_op, ops.Convolution) and host_op.groups == 1 and host.residual is None
    )
    if isinstance(op, ops.Activation) and takes_activation and is_open:
        host.activation, host.outputs = op, step.outputs
    elif _is_plain_sum(op) and is_plain_convolution and is_open:
        host.residual = next(value for value in step.inputs if value not in host.outputs)
        host.outputs = step.outputs
    elif _is_halving(op) and is_plain_convolution and host.pool is None:
        host.pool = step
        return True
    else:
        return False
    host.layers += step.layers
    return True


def _is_plain_sum(op: ops.Op) -> bool:
    return isinstance(op, ops.Eltwise) and (op.operation, op.coefficients) == ("sum", (1, 1))


def _is_halving(op: ops.Op) -> bool:
    return isinstance(op, ops.Pool) and (op.method, op.window) == ("max", HALVING)


def _is_pointwise(op: ops.Op, stride: int = 1) -> bool:
    window = _POINTWISE._replace(stride=(stride, stride))
    return isinstance(op, ops.Convolution) and (op.window, op.groups) == (window, 1)


def _merge_siblings(steps: list[FusedStep]) -> list[FusedStep]:
    """SSD's location and confidence heads share their input's transform, and fill up one tile."""
    eldest: dict[object, FusedStep] = {}
    kept = []
    for step in steps:
        op, activation = step.op, step.activation
        if (
            isinstance(op, ops.Convolution)
            and op.groups == 1
            and (step.residual, step.pool) == (None, None)
            and (op.window.kernel != (1, 1) or op.outputs % 16)
            and (activation is None or np.ndim(activation.slope) == 0)
        ):
            limits = activation and (type(activation), *map(float, vars(activation).values()))
            first = eldest.setdefault((step.inputs[0], op.window, limits), step)
            if first is not step:
                first.siblings += (step,)
                continue
        kept.append(step)
    return kept

"""Rewrites a graph into fewer steps. Nothing here depends on the input's size or on the device."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from ..maths.window import Window
from ..plan import ops
from ..plan.graph import Step, Value
from ..runtime.device import Array

_POINTWISE = Window((1, 1), (1, 1), (0, 0), (1, 1))
_HALVING = Window((2, 2), (2, 2), (0, 0), (1, 1))
_WEIGHTED = ops.Convolution | ops.Deconvolution | ops.Dense


@dataclasses.dataclass
class Plan:
    constant_steps: list[Step]
    """These depend on shapes alone."""
    steps: list[Step]
    results: list[Value]
    """Where each of the values that were asked for is found."""


def fuse(steps: Sequence[Step], results: Sequence[Value]) -> Plan:
    """A plan for computing `results`. The given steps stay as they are."""
    constant_steps, steps = _split_constants(steps)
    reader = Step("results", ops.Op(), list(results), [])
    *steps, reader = without_identities(only_needed([*steps, reader]))
    steps = _merge_siblings(_absorb_followers(steps, reader.inputs))
    _mark_separable(steps, reader.inputs)
    return Plan(constant_steps, steps, reader.inputs)


def combined(affines: Sequence[ops.Affine]) -> tuple[Array, Array]:
    """The scale and shift of several affine maps in a row, in float64."""
    scale, shift = np.array(1.0), np.array(0.0)
    for affine in affines:
        scale, shift = scale * affine.scale, shift * affine.scale + affine.shift
    return scale, shift


def sums_exactly(weights: Array) -> bool:
    """Whether all are short numbers, as in a filter that was typed in: Caffe's sums are exact."""
    bits = np.asarray(weights, np.float32).reshape(-1).view(np.uint32)
    return not (bits[:64] & 0xFFFF).any() and not (bits & 0xFFFF).any() and bool(bits.any())


def _split_constants(steps: Sequence[Step]) -> tuple[list[Step], list[Step]]:
    constants: set[Value] = set()
    constant_steps, others = [], []
    for step in steps:
        if constants.issuperset(step.reads):
            constants.update(step.outputs)
            constant_steps.append(step)
        else:
            others.append(step)
    return constant_steps, others


def only_needed(steps: Sequence[Step]) -> list[Step]:
    """The last step, and those that it depends on."""
    needed, kept = set(steps[-1].reads), [steps[-1]]
    for step in reversed(steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(step.reads)
            kept.append(step)
    return kept[::-1]


def without_identities(steps: Sequence[Step]) -> list[Step]:
    """Copies of the other steps, which read the identities' inputs instead."""
    same: dict[Value, Value] = {}
    kept = []
    for step in steps:
        inputs = [same.get(value, value) for value in step.inputs]
        if isinstance(step.op, ops.Identity):
            same.update(dict.fromkeys(step.outputs, inputs[0]))
        else:
            kept.append(dataclasses.replace(step, inputs=inputs))
    return kept


def _count_readers(steps: list[Step], results: Collection[Value]) -> Counter[Value]:
    return Counter([*results, *(value for step in steps for value in step.reads)])


def _absorb_followers(steps: list[Step], results: Collection[Value]) -> list[Step]:
    """Fold each step into the one before it, where it is the only reader of that one's output."""
    readers = _count_readers(steps, results)
    writer: dict[Value, Step] = {}
    order: dict[Step, None] = {}
    for step in steps:
        hosts = (writer[v] for v in reversed(step.inputs) if readers[v] == 1 and v in writer)
        host = next((host for host in hosts if _absorb(host, step)), step)
        order.pop(host, None)  # a residual may be computed later than its host was
        order[host] = None
        writer.update(dict.fromkeys(step.outputs, host))
    return list(order)


def _absorb(host: Step, step: Step) -> bool:
    op, host_op = step.op, host.op
    is_linear = isinstance(host_op, ops.Convolution | ops.Deconvolution | ops.Affine) or (
        isinstance(host_op, ops.Dense) and host_op.axis == 1
    )
    is_open = host.activation is None and host.pool is None
    is_plain_convolution = (
        isinstance(host_op, ops.Convolution) and host_op.groups == 1 and host.residual is None
    )
    if isinstance(op, ops.Affine) and is_linear and is_open and host.residual is None:
        if isinstance(host_op, _WEIGHTED) and sums_exactly(host_op.weights):
            return False
        host.affines += (op,)
    elif (
        isinstance(op, ops.Activation)
        and is_open
        and (is_linear or isinstance(host_op, ops.Eltwise))
    ):
        host.activation = op
    elif _is_plain_sum(step) and is_plain_convolution and is_open:
        host.residual = next(value for value in step.inputs if value not in host.outputs)
    elif _is_halving(op) and is_plain_convolution and host.pool is None:
        host.pool = step
        return True
    else:
        return False
    host.outputs = step.outputs
    return True


def _is_plain_sum(step: Step) -> bool:
    op = step.op
    return isinstance(op, ops.Eltwise) and (op.operation, op.coefficients) == ("sum", (1, 1))


def _is_halving(op: ops.Op) -> bool:
    return isinstance(op, ops.Pool) and (op.method, op.window) == ("max", _HALVING)


def _merge_siblings(steps: list[Step]) -> list[Step]:
    """SSD's location and confidence heads share their input's transform, and fill up one tile."""
    eldest: dict[object, Step] = {}
    kept = []
    for step in steps:
        op, activation = step.op, step.activation
        if (
            isinstance(op, ops.Convolution)
            and op.groups == 1
            and (step.residual, step.pool) == (None, None)
            and (op.window.kernel != (1, 1) or len(op.weights) % 16)
            and (activation is None or np.ndim(activation.slope) == 0)
        ):
            limits = activation and (type(activation), *map(float, vars(activation).values()))
            first = eldest.setdefault((step.inputs[0], op.window, limits), step)
            if first is not step:
                first.siblings += (step,)
                continue
        kept.append(step)
    return kept


def _mark_separable(steps: list[Step], results: Collection[Value]) -> None:
    readers = _count_readers(steps, results)
    pointwise_inputs = {
        step.inputs[0]
        for step in steps
        if isinstance(step.op, ops.Convolution)
        and (step.op.window, step.op.groups) == (_POINTWISE, 1)
    }
    for step in steps:
        op, output = step.op, step.outputs[0]
        if isinstance(op, ops.Convolution) and op.weights.shape[:2] == (op.groups, 1):
            step.feeds_pointwise = (
                op.groups > 1 and readers[output] == 1 and output in pointwise_inputs
            )

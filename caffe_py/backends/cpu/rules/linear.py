"""Operators that slide a window or multiply by weights."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from ....maths.window import Window
from ....plan import ops
from ....runtime.device import Array, Shape
from ...fusion import FusedStep
from .. import windows
from ..convolution import convolve, convolve_on_demand
from ..deconvolution import deconvolve, fills_gaps, per_phase, phase_weights
from ..dense import multiply
from ..filters import Filters
from ..lowering import Lowering, cut, filters_key, lowers
from ..program import ceil_div
from ..views import View

_POOLING = {
    "max": windows.MAX,
    "average": windows.AVERAGE,
    "average_inside": windows.AVERAGE_INSIDE,
}


def _is_plain(op: ops.Linear, *inputs: Shape) -> bool:
    return len(inputs) == 1 and len(inputs[0]) == len(op.weights.shape) == 4


@lowers(ops.Convolution, when=_is_plain)
def _convolution(cpu: Lowering, step: FusedStep, op: ops.Convolution) -> Sequence[View]:
    x, filters, (n, _, h, w) = cpu.input(step), _filters(cpu, step), step.outputs[0].shape
    final = step.writes[0]
    if step.feeds_pointwise:
        return [convolve_on_demand(cpu.builder, x, filters, op.window, final.shape)]
    halves = final.shape[2:] == (ceil_div(h, 2), ceil_div(w, 2))
    y = convolve(
        cpu.builder,
        x,
        filters,
        op.window,
        (n, filters.outputs, h, w),
        residual=None if step.residual is None else cpu.view(step.residual),
        home=cpu.homes.get(final),
        may_pool=step.pool is not None and halves,
    )
    if step.pool is not None and not (halves and y.shape == final.shape):
        cpu.views[step.outputs[0]] = y
        return cpu.emit(step.pool)
    return cut(y, 1, step.writes)


@lowers(ops.Deconvolution, when=lambda op, *xs: _is_plain(op, *xs) and not fills_gaps(op.window))
def _deconvolution(cpu: Lowering, step: FusedStep, op: ops.Deconvolution) -> View:
    filters, shape = _filters(cpu, step), step.outputs[0].shape
    return deconvolve(cpu.builder, cpu.input(step), filters, op.window, shape)


@lowers(ops.Dense)
def _dense(cpu: Lowering, step: FusedStep, op: ops.Dense) -> View:
    return multiply(cpu.builder, cpu.input(step), _filters(cpu, step), op.axis)


@lowers(ops.Pool)
def _pool(cpu: Lowering, step: FusedStep, op: ops.Pool) -> View:
    x = cpu.input(step)
    window = op.window or Window.whole(x.shape[2:])
    return windows.pool(cpu.builder, x, _POOLING[op.method], window, step.outputs[0].shape)


def _filters(cpu: Lowering, step: FusedStep) -> Filters:
    key = filters_key(step)
    if key not in cpu.filters:
        cpu.filters[key] = _make_filters(step)
    return cpu.filters[key]


def _arrays(op: ops.Op) -> tuple[Array, Array, Array]:
    """The weights, with a scale and a bias for each output."""
    assert isinstance(op, ops.Linear)
    scale, bias = op.scale, 0.0 if op.bias is None else np.asarray(op.bias)
    return np.asarray(op.weights), np.full(op.outputs, scale), np.full(op.outputs, bias)


def _make_filters(step: FusedStep) -> Filters:
    op, activation = step.op, step.activation
    members = [_arrays(member.op) for member in (step, *step.siblings)]
    weights, scale, bias = (
        map(np.concatenate, zip(*members, strict=True)) if step.siblings else members[0]
    )
    if isinstance(op, ops.Deconvolution):
        spread = functools.partial(per_phase, window=op.window, groups=op.groups)
        activation = activation and dataclasses.replace(activation, slope=spread(activation.slope))
        phases = phase_weights(weights, op.window, op.groups)
        return Filters(phases, op.groups, spread(scale), spread(bias), activation)
    groups = op.groups if isinstance(op, ops.Convolution) else 1
    return Filters(weights, groups, scale, bias, activation)

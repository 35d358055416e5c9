"""Operators that slide a window or multiply by weights."""

import functools
from collections.abc import Sequence

from ....maths.window import Window
from ....plan import ops
from ...buffers import ceil_div
from ...deconvolution import deconvolve
from ...fusion import FusedStep
from ...linear import has_whole_phases, is_plain
from ...lowering import cut
from ...views import View
from .. import windows
from ..convolution import convolve, convolve_on_demand
from ..dense import multiply
from ..filters import Filters
from ..lowering import Lowering, lowers


@lowers(ops.Convolution, when=is_plain)
def _convolution(cpu: Lowering, step: FusedStep, op: ops.Convolution) -> Sequence[View]:
    x, filters, (n, _, h, w) = cpu.input(step), cpu.packed(step, Filters), step.outputs[0].shape
    final = step.writes[0]
    if step.feeds_pointwise:
        return [convolve_on_demand(cpu.builder, x, filters, op.window, final.shape)]
    if step.is_half_read and step.residual and not x.producers:
        return [_every_other_pixel(cpu, x, filters, cpu.view(step.residual))]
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


def _every_other_pixel(cpu: Lowering, x: View, filters: Filters, residual: View) -> View:
    """The view has the whole shape, but only what a stride of 2 meets is there."""
    needed = residual.subsampled((2, 2))
    y = convolve(
        cpu.builder, x.subsampled((2, 2)), filters, Window.whole((1, 1)), needed.shape, needed
    )
    return View(y.at, residual.shape, (*y.strides[:2], y.strides[2] // 2, y.strides[3] // 2))


@lowers(ops.Deconvolution, when=has_whole_phases)
def _deconvolution(cpu: Lowering, step: FusedStep, op: ops.Deconvolution) -> View:
    by_phase = functools.partial(convolve, cpu.builder, cpu.input(step), cpu.packed(step, Filters))
    return deconvolve(cpu.builder, by_phase, op.groups, op.window, step.outputs[0].shape)


@lowers(ops.Dense)
def _dense(cpu: Lowering, step: FusedStep, op: ops.Dense) -> View:
    return multiply(cpu.builder, cpu.input(step), cpu.packed(step, Filters), op.axis)


@lowers(ops.Pool)
def _pool(cpu: Lowering, step: FusedStep, op: ops.Pool) -> View:
    x = cpu.input(step)
    window = op.window or Window.whole(x.shape[2:])
    return windows.pool(cpu.builder, x, op.method, window, step.outputs[0].shape)

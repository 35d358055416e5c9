"""Turns a plan into a program for the shapes that its blobs have now."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from ...blob import Blob
from ...maths.window import Window
from ...plan import ops
from ...plan.graph import Step, Value
from ...runtime.device import Array
from ..fusion import Plan, combined
from . import pointwise, windows
from .convolution import convolve, convolve_on_demand
from .copies import copy, reshape
from .deconvolution import deconvolve, fills_gaps, per_phase, phase_weights
from .dense import multiply
from .filters import Filters
from .program import Builder, Program, aligned_copy, ceil_div
from .tasks import Buffer
from .views import View, channels_last, row_major

_POOLING = {
    "max": windows.MAX,
    "average": windows.AVERAGE,
    "average_inside": windows.AVERAGE_INSIDE,
}
_ALWAYS_SUPPORTED = (
    *(ops.Constant, ops.Reshape, ops.Transpose, ops.Concat, ops.Slice, ops.Crop),
    *(ops.Convolution, ops.Dense, ops.Affine, ops.Activation, ops.Eltwise),
    ops.Softmax,
)


def supports(op: ops.Op, bottom: Sequence[Blob]) -> bool:
    """Whether a program can hold `op`, whatever the input's size."""
    is_image = bool(bottom) and bottom[0].ndim == 4
    match op:
        case ops.Function():
            return op.name in pointwise.FUNCTIONS and (op.scale, op.shift) == (1, 0)
        case ops.Deconvolution():
            return not fills_gaps(op.window)
        case ops.Normalize():
            return is_image and not op.across_spatial
        case ops.LocalResponse():
            return is_image and op.beta == 0.75
        case ops.Broadcast():
            return is_image and (op.operation, op.axis, bottom[1].ndim) == ("product", 0, 2)
        case ops.Pool() | ops.Repeat() | ops.ShuffleChannels():
            return is_image
    return isinstance(op, _ALWAYS_SUPPORTED)


FilterCache = dict[object, Filters]
"""Packed weights by the operators that they were made from. They outlive programs and plans."""


def filters_key(step: Step) -> object:
    return tuple(
        (member.op, member.affines, member.activation) for member in (step, *step.siblings)
    )


def lower(
    plan: Plan, inputs: Sequence[Value], constants: Mapping[Value, Array], filters: FilterCache
) -> Program:
    """The program takes an array for each of `inputs`, then one for each of the plan's results."""
    lowering = _Lowering(filters)
    builder, views = lowering.builder, lowering.views
    for value in inputs:
        views[value] = row_major(value.shape, builder.external())
    for value, array in constants.items():
        views[value] = row_major(value.shape, Buffer(contents=aligned_copy(array)))
    targets = [row_major(value.shape, builder.external()) for value in plan.results]
    lowering.reserve_concats(plan, targets)
    for step in plan.steps:
        builder.label = step.name
        views.update(zip(step.writes, lowering.emit(step), strict=True))
    builder.label = "results"
    for value, target in zip(plan.results, targets, strict=True):
        lowering.deliver(value, target)
    return builder.build()


class _Lowering:
    def __init__(self, filters: FilterCache) -> None:
        self.builder = Builder()
        self.views: dict[Value, View] = {}
        """Each has its value's elements in order, but a Reshape that needs a copy is put off."""
        self._filters = filters
        self._homes: dict[Value, View] = {}

    def reserve_concats(self, plan: Plan, targets: Sequence[View]) -> None:
        """Place each Concat's output first, so that convolutions can write straight into it."""
        results = dict(zip(plan.results, targets, strict=True))
        for step in plan.steps:
            if isinstance(step.op, ops.Concat):
                (value,), shape = step.outputs, step.outputs[0].shape
                if len(shape) == 4 and step.op.axis == 1:
                    self.views[value] = joined = channels_last(shape)
                    self._homes.update(
                        zip(step.inputs, _parts(joined, 1, step.inputs), strict=True)
                    )
                else:
                    self.views[value] = results.get(value) or row_major(shape)

    def deliver(self, value: Value, target: View) -> None:
        source = self.views[value]
        if (source.at.buffer, source.at.offset) != (target.at.buffer, target.at.offset):
            alike = target.reshaped(source.shape)
            copy(self.builder, source if alike else self._view(value), alike or target)

    def _view(self, value: Value) -> View:
        self.views[value] = view = reshape(self.builder, self.views[value], value.shape)
        return view

    def emit(self, step: Step) -> Sequence[View]:
        builder, op, shape = self.builder, step.op, step.outputs[0].shape
        if isinstance(op, ops.Reshape):
            return [self.views[step.inputs[0]]] * len(step.outputs)
        if isinstance(op, ops.Concat):
            y = self.views[step.outputs[0]]
            for value, part in zip(step.inputs, _parts(y, op.axis, step.inputs), strict=True):
                self.deliver(value, part)
            return [y]
        inputs = [self._view(value) for value in step.inputs]
        x = inputs[0]
        match op:
            case ops.Convolution():
                return self._convolve(step, op, x)
            case ops.Slice():
                return _parts(x, op.axis, step.outputs)
            case ops.Transpose():
                y = x.transposed(op.order)
            case ops.Crop():
                y = x.part(op.offsets, shape)
            case ops.Deconvolution():
                y = deconvolve(builder, x, self._filters_of(step), op.window, shape)
            case ops.Dense():
                y = multiply(builder, x, self._filters_of(step), op.axis)
            case ops.Pool():
                window = op.window or Window(x.shape[2:], (1, 1), (0, 0), (1, 1))
                y = windows.pool(builder, x, _POOLING[op.method], window, shape)
            case ops.Affine() | ops.Activation():
                y = pointwise.affine(builder, step, x)
            case ops.Eltwise():
                y = pointwise.eltwise(builder, op, step.activation, *inputs)
            case ops.Broadcast():
                y = pointwise.channel_product(builder, *inputs)
            case ops.Function():
                y = pointwise.function(builder, op, x)
            case ops.Softmax():
                y = pointwise.softmax(builder, op, x)
            case ops.Normalize():
                y = pointwise.normalize(builder, op, x)
            case ops.LocalResponse():
                y = pointwise.local_response(builder, op, x)
            case ops.Repeat():
                y = _repeat(builder, x, *op.factors)
            case ops.ShuffleChannels():
                y = _shuffle(builder, x, op.groups)
        return [y]

    def _convolve(self, step: Step, op: ops.Convolution, x: View) -> Sequence[View]:
        filters, (n, _, h, w) = self._filters_of(step), step.outputs[0].shape
        final = step.writes[0]
        if step.feeds_pointwise:
            return [convolve_on_demand(self.builder, x, filters, op.window, final.shape)]
        halves = final.shape[2:] == (ceil_div(h, 2), ceil_div(w, 2))
        y = convolve(
            self.builder,
            x,
            filters,
            op.window,
            (n, filters.outputs, h, w),
            residual=None if step.residual is None else self._view(step.residual),
            home=self._homes.get(final),
            may_pool=step.pool is not None and halves,
        )
        if step.pool is not None and not (halves and y.shape == final.shape):
            self.views[step.outputs[0]] = y
            return self.emit(step.pool)
        return _parts(y, 1, step.writes)

    def _filters_of(self, step: Step) -> Filters:
        key = filters_key(step)
        if key not in self._filters:
            self._filters[key] = _make_filters(step)
        return self._filters[key]


def _parts(whole: View, axis: int, values: Sequence[Value]) -> list[View]:
    parts, start = [], 0
    for value in values:
        parts.append(whole.sliced(axis, start, value.shape[axis]))
        start += value.shape[axis]
    return parts


def _folded(step: Step) -> tuple[Array, Array, Array]:
    """A linear step's weights, with a scale and a bias for each output that include its affines."""
    op = step.op
    assert isinstance(op, ops.Convolution | ops.Deconvolution | ops.Dense)
    scale = combined(step.affines)[0]
    outputs = step.outputs[0].shape[-1 if isinstance(op, ops.Dense) else 1]
    bias = np.zeros(outputs, np.float32) if op.bias is None else op.bias
    for affine in step.affines:  # rounded as the layers would, so that what cancels there does here
        bias = bias * np.float32(affine.scale) + np.float32(affine.shift)
    return op.weights, np.broadcast_to(scale, outputs), bias


def _make_filters(step: Step) -> Filters:
    op, activation = step.op, step.activation
    members = [_folded(member) for member in (step, *step.siblings)]
    weights, scale, bias = (
        map(np.concatenate, zip(*members, strict=True)) if step.siblings else members[0]
    )
    if isinstance(op, ops.Deconvolution):
        spread = functools.partial(per_phase, window=op.window, groups=op.groups)
        activation = activation and dataclasses.replace(activation, slope=spread(activation.slope))
        phases = phase_weights(weights, op.window, op.groups)
        return Filters(phases, op.groups, spread(scale), spread(bias), activation)
    return Filters(
        weights, op.groups if isinstance(op, ops.Convolution) else 1, scale, bias, activation
    )


def _repeat(builder: Builder, x: View, down: int, across: int) -> View:
    (n, c, h, w), (*outer, row_step, pixel_step) = x.shape, x.strides
    repeated = View(x.at, (n, c, h, down, w, across), (*outer, row_step, 0, pixel_step, 0))
    y = channels_last((n, c, h * down, w * across))
    copy(builder, repeated, reshape(builder, y, repeated.shape))
    return y


def _shuffle(builder: Builder, x: View, groups: int) -> View:
    n, c, h, w = x.shape
    shuffled = reshape(builder, x, (n, groups, c // groups, h, w)).transposed((0, 2, 1, 3, 4))
    y = channels_last(x.shape)
    copy(builder, shuffled, reshape(builder, y, shuffled.shape))
    return y

"""Turns a plan into a program for the shapes that its values have now."""

from collections.abc import Callable, Sequence

from ...plan import ops
from ...plan.graph import Value
from ...plan.passes import evaluated
from ...plan.rules import Rules
from ..fusion import FusedStep, Plan
from .copies import copy, reshape
from .filters import Filters
from .program import Program, ProgramBuilder, aligned_copy
from .tasks import Buffer
from .views import View, channels_last, row_major

lowers: Rules[Callable[..., View | Sequence[View]]] = Rules()
"""A rule is called as `rule(lowering, step, step.op)`, and returns the views that it writes."""

FilterCache = dict[object, Filters]
"""Packed weights by the layers that they were made from. They outlive programs and plans."""


def filters_key(step: FusedStep) -> object:
    return tuple(member.layers for member in (step, *step.siblings))


def lower(plan: Plan, inputs: Sequence[Value], filters: FilterCache) -> Program:
    """The program takes an array for each of `inputs`, then one for each of the plan's results."""
    lowering = Lowering(filters)
    builder, views = lowering.builder, lowering.views
    for value in inputs:
        views[value] = row_major(value.shape, builder.external())
    for value, array in evaluated(plan.constants).items():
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


class Lowering:
    def __init__(self, filters: FilterCache) -> None:
        self.builder, self.filters = ProgramBuilder(), filters
        self.views: dict[Value, View] = {}
        """Each has its value's elements in order, but a Reshape that needs a copy is put off."""
        self.homes: dict[Value, View] = {}
        """Where a value should go, if its kernel can put it there."""

    def reserve_concats(self, plan: Plan, targets: Sequence[View]) -> None:
        """Place each Concat's output first, so that convolutions can write straight into it."""
        results = dict(zip(plan.results, targets, strict=True))
        for step in plan.steps:
            if isinstance(step.op, ops.Concat):
                (value,), shape = step.outputs, step.outputs[0].shape
                if len(shape) == 4 and step.op.axis == 1:
                    self.views[value] = joined = channels_last(shape)
                    self.homes.update(zip(step.inputs, cut(joined, 1, step.inputs), strict=True))
                else:
                    self.views[value] = results.get(value) or row_major(shape)

    def deliver(self, value: Value, target: View) -> None:
        source = self.views[value]
        if (source.at.buffer, source.at.offset) != (target.at.buffer, target.at.offset):
            alike = target.reshaped(source.shape)
            copy(self.builder, source if alike else self.view(value), alike or target)

    def view(self, value: Value) -> View:
        self.views[value] = view = reshape(self.builder, self.views[value], value.shape)
        return view

    def input(self, step: FusedStep) -> View:
        return self.view(step.inputs[0])

    def emit(self, step: FusedStep) -> Sequence[View]:
        rule = lowers.find(step)
        assert rule is not None
        views = rule(self, step, step.op)
        return [views] if isinstance(views, View) else views


def cut(whole: View, axis: int, values: Sequence[Value]) -> list[View]:
    parts, start = [], 0
    for value in values:
        parts.append(whole.sliced(axis, start, value.shape[axis]))
        start += value.shape[axis]
    return parts

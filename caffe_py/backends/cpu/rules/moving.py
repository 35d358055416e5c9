"""Images have their channels last, so most of these are views."""

from ....plan import ops
from ...fusion import FusedStep
from ..copies import copy, reshape
from ..lowering import Lowering, cut, lowers
from ..views import View, channels_last


@lowers(ops.Reshape)
def _reshape(cpu: Lowering, step: FusedStep, op: ops.Reshape) -> list[View]:
    return [cpu.views[step.inputs[0]]] * len(step.outputs)


@lowers(ops.Transpose)
def _transpose(cpu: Lowering, step: FusedStep, op: ops.Transpose) -> View:
    return cpu.input(step).transposed(op.order)


@lowers(ops.Concat)
def _concat(cpu: Lowering, step: FusedStep, op: ops.Concat) -> View:
    y = cpu.views[step.outputs[0]]
    for value, part in zip(step.inputs, cut(y, op.axis, step.inputs), strict=True):
        cpu.deliver(value, part)
    return y


@lowers(ops.Slice)
def _slice(cpu: Lowering, step: FusedStep, op: ops.Slice) -> list[View]:
    return cut(cpu.input(step), op.axis, step.outputs)


@lowers(ops.Crop)
def _crop(cpu: Lowering, step: FusedStep, op: ops.Crop) -> View:
    return cpu.input(step).part(op.offsets, step.outputs[0].shape)


@lowers(ops.Repeat)
def _repeat(cpu: Lowering, step: FusedStep, op: ops.Repeat) -> View:
    x, (down, across) = cpu.input(step), op.factors
    (n, c, h, w), (*outer, row_step, pixel_step) = x.shape, x.strides
    repeated = View(x.at, (n, c, h, down, w, across), (*outer, row_step, 0, pixel_step, 0))
    return _as_image(cpu, step, repeated)


@lowers(ops.ShuffleChannels, when=lambda op, x: len(x) == 4)
def _shuffle(cpu: Lowering, step: FusedStep, op: ops.ShuffleChannels) -> View:
    n, c, h, w = step.inputs[0].shape
    grouped = reshape(cpu.builder, cpu.input(step), (n, op.groups, c // op.groups, h, w))
    return _as_image(cpu, step, grouped.transposed((0, 2, 1, 3, 4)))


def _as_image(cpu: Lowering, step: FusedStep, values: View) -> View:
    y = channels_last(step.outputs[0].shape)
    copy(cpu.builder, values, reshape(cpu.builder, y, values.shape))
    return y

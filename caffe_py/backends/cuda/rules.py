"""How the GPU runs each operator."""

import functools
from collections.abc import Sequence

import numpy as np

from ...maths.window import Window
from ...plan import ops
from ...plan.graph import Value
from ...runtime.device import Array
from .. import lowering, moving
from ..buffers import Buffer, Pointer, constant, round_up
from ..deconvolution import deconvolve
from ..detection import COLUMNS, has_one_stage, predictions_of
from ..epilogue import Epilogue, epilogue_for, padded_table, per_channel
from ..fusion import FusedStep, Plan
from ..linear import has_whole_phases, is_plain
from ..pointwise import pairings, scales_planes
from ..views import View, row_major
from . import detection, elementwise, windows
from .contraction import convolve, multiply
from .elementwise import Affine, Function, Normalization, Pair, Response, Rows, Softmax, as_rows
from .filters import Filters
from .program import QUAD, Program, ProgramBuilder

Lowering = lowering.Lowering[ProgramBuilder]
lowers = lowering.Table(moving.lowers)

_FUNCTIONS = {"sigmoid", "tanh", "abs", "exp", "log", "power", "step", "elu", "softplus", "mish"}
"""Each has a kernel `apply_NAME`."""
_mapping = elementwise.MODULE.in_threads


def lower(plan: Plan, inputs: Sequence[Value], filters: lowering.FilterCache) -> Program:
    gpu = Lowering(ProgramBuilder(), lowers, filters)
    gpu.add_plan(plan, inputs)
    return Program(gpu.builder)


@lowers(ops.Convolution, when=is_plain)
def _convolution(gpu: Lowering, step: FusedStep, op: ops.Convolution) -> Sequence[View]:
    filters, (n, _, h, w) = gpu.packed(step, Filters), step.outputs[0].shape
    y = convolve(
        gpu.builder,
        gpu.input(step),
        filters,
        op.window,
        (n, filters.outputs, h, w),
        residual=None if step.residual is None else gpu.view(step.residual),
        home=gpu.homes.get(step.outputs[0]),
    )
    if step.pool is not None:
        gpu.views[step.outputs[0]] = y
        return gpu.emit(step.pool)
    return lowering.cut(y, 1, step.writes)


@lowers(ops.Deconvolution, when=has_whole_phases)
def _deconvolution(gpu: Lowering, step: FusedStep, op: ops.Deconvolution) -> View:
    by_phase = functools.partial(convolve, gpu.builder, gpu.input(step), gpu.packed(step, Filters))
    return deconvolve(gpu.builder, by_phase, op.groups, op.window, step.outputs[0].shape)


@lowers(ops.Dense)
def _dense(gpu: Lowering, step: FusedStep, op: ops.Dense) -> View:
    return multiply(gpu.builder, gpu.input(step), gpu.packed(step, Filters), op.axis)


@lowers(ops.Pool)
def _pool(gpu: Lowering, step: FusedStep, op: ops.Pool) -> View:
    x = gpu.input(step)
    window = op.window or Window.whole(x.shape[2:])
    return windows.slide(gpu.builder, x, window, step.outputs[0].shape, op.method)


@lowers(ops.Affine, ops.Activation)
def _affine(gpu: Lowering, step: FusedStep, op: ops.Affine | ops.Activation) -> View:
    maps = [op, *op.then] if isinstance(op, ops.Affine) else [ops.Affine()]
    activation = op if isinstance(op, ops.Activation) else step.activation
    rows, y = as_rows(gpu.builder, gpu.input(step))
    scale = _table([each.scale for each in maps], rows.size)
    shift = _table([each.shift for each in maps], rows.size)
    epilogue = epilogue_for(activation, rows.size)
    job = Affine(rows, scale, shift, epilogue, len(maps), round_up(rows.size, QUAD))
    gpu.builder.add(_mapping("affine", job, rows.quads))
    return y


def _table(values: Sequence[Array | float], size: int) -> Pointer:
    rows = np.array([np.broadcast_to(value, size) for value in values])
    return constant(padded_table(rows, rows.size, len(rows), QUAD))


@lowers(ops.Broadcast, when=scales_planes)
def _channel_product(gpu: Lowering, step: FusedStep, op: ops.Broadcast) -> View:
    x, factors = map(gpu.view, step.inputs)
    (rows, y), (scales, image_step) = as_rows(gpu.builder, x), gpu.builder.pixels(factors)
    job = Affine(rows, scales, per_channel(0.0, rows.size), Epilogue())
    job = job._replace(rows_per_image=rows.count // x.shape[0], image_step=image_step)
    gpu.builder.add(_mapping("affine", job, rows.quads))
    return y


@lowers(ops.Eltwise)
def _eltwise(gpu: Lowering, step: FusedStep, op: ops.Eltwise) -> View:
    y, *others = map(gpu.view, step.inputs)
    for other, (pairing, activation) in zip(others, pairings(step, op), strict=True):
        rows, y = as_rows(gpu.builder, y)
        job = Pair(rows, *gpu.builder.pixels(other), pairing, epilogue_for(activation, rows.size))
        gpu.builder.add(_mapping("combine", job, rows.quads))
    return y


@lowers(ops.Function, when=lambda op, x: op.is_plain and op.name in _FUNCTIONS)
def _function(gpu: Lowering, step: FusedStep, op: ops.Function) -> View:
    x = gpu.input(step)
    values = x if len(x.shape) == 4 else gpu.builder.reshape(x, (1, x.count))
    rows, y = as_rows(gpu.builder, values)
    gpu.builder.add(_mapping(f"apply_{op.name}", Function(rows, op.constant), rows.quads))
    return gpu.builder.reshape(y, x.shape)


@lowers(ops.Softmax)
def _softmax(gpu: Lowering, step: FusedStep, op: ops.Softmax) -> View:
    def map_rows(x: View) -> Pointer:
        rows = Rows(x.at, x.strides[0], Pointer(Buffer(x.count)), x.shape[1], *x.shape)
        gpu.builder.add(_mapping("softmax", Softmax(rows, rows.team), rows.count * rows.team))
        return rows.y

    return gpu.builder.along(gpu.input(step), op.axis, map_rows)


@lowers(ops.Normalize, when=lambda op, x: len(x) == 4 and not op.across_spatial)
def _normalize(gpu: Lowering, step: FusedStep, op: ops.Normalize) -> View:
    rows, y = as_rows(gpu.builder, gpu.input(step))
    job = Normalization(rows, rows.team, per_channel(op.scale, rows.size), op.eps)
    gpu.builder.add(_mapping("normalize", job, rows.count * rows.team))
    return y


@lowers(ops.LocalResponse, when=lambda op, x: op.across_channels and op.beta == 0.75)
def _local_response(gpu: Lowering, step: FusedStep, op: ops.LocalResponse) -> View:
    rows, y = as_rows(gpu.builder, gpu.input(step))
    job = Response(rows, op.size, op.alpha / op.size, op.k)
    gpu.builder.add(_mapping("local_response", job, rows.count * rows.size))
    return y


@lowers(ops.Detect, when=has_one_stage)
def _detect(gpu: Lowering, step: FusedStep, op: ops.Detect) -> View:
    builder, rules, given = gpu.builder, op.rules(*step.input_shapes), predictions_of(gpu, step, op)
    shape = given.images, detection.rows_per_image(given.count, given.classes, rules), COLUMNS
    table = builder.gpu.xp.empty(shape, np.float32)
    y = row_major(step.outputs[0].shape, Buffer(contents=table))
    detection.detect(builder, given, rules, y.at)

    def fetch_rows() -> Array:
        """If nothing was found, each image's first unused row is the one that Caffe gives."""
        rows: Array = table.get()
        found = rows[rows[..., 1] >= 0]
        return (found if len(found) else rows[:, 0])[None, None]

    builder.fetch_rows = fetch_rows
    return y

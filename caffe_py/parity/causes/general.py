"""Causes that can strike a layer of any type."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ...blob import Blob
from ...plan import ops
from ...plan.graph import Step, Value
from ...runtime.device import Array
from ..judging.channels import channels_of
from ..judging.group import Group, variant
from ..result import Cause
from ..running import Run, run, to_blob
from ..sources.arrays import EXACT, FLOAT16, Stored
from ..sources.rows import COLUMNS
from .change import then
from .trial import Trial, fit

_MOST_FITTED_LAYERS = 6
_NEGLIGIBLE = 0.01
_AFFINE = (  # kind, wording, the start of the fit, and (scale, offset) from the fitted numbers
    ("scale", "scaled by a constant {:.6g}", [1.0], lambda a: (a, 0.0)),
    ("offset", "moved by a constant offset of {:.6g}", [0.0], lambda b: (1.0, b)),
    ("scale_offset", "scaled by {:.6g}, with an offset of {:.6g}", [1.0, 0.0], lambda a, b: (a, b)),
)


def _to_channels_last(array: Array) -> Array:
    return np.moveaxis(array, 1, -1).reshape(array.shape)


def _from_channels_last(array: Array) -> Array:
    return np.moveaxis(array.reshape(len(array), *array.shape[2:], array.shape[1]), -1, 1)


def _swap_colours(array: Array) -> Array:
    return array[:, ::-1]


def _to_half(array: Array) -> Array:
    return array.astype(np.float16).astype(np.float32)


def _rearrangements(array: Array) -> Iterator[tuple[str, str, Callable[[Array], Array]]]:
    if array.ndim > 2:
        yield "channels_last", "in channels-last layout (NHWC)", _to_channels_last
        yield "channels_last", "read as if in channels-last layout (NHWC)", _from_channels_last
        if array.shape[1] == 3:
            yield "swapped_colours", "in swapped colour order (RGB for BGR)", _swap_colours


def _changes_values(step: Step) -> bool:
    return not isinstance(step.op, ops.Reshape)


def _reader(group: Group, value: Value) -> str:
    """The first layer that computes with one of the group's inputs."""
    reached = set(group.graph.after([value]))
    readers = (step for step in group.steps if step in reached and _changes_values(step))
    return next(readers, group.last).name


def _is_half(stored: Stored) -> bool:
    return stored.precision == EXACT and np.array_equal(_to_half(stored.array), stored.array)


def without_cause(group: Group, stored: Stored) -> Iterator[Trial]:
    """What a cause must improve on: no change, and the empty output that many faults lead to."""
    yield Trial(None, lambda: group.output)
    if group.has_boxes:
        yield Trial(None, lambda: np.zeros((1, 1, 0, COLUMNS), np.float32))
    elif stored.array.size == group.output.size > 0:
        yield Trial(None, lambda: np.full_like(group.output, stored.array.mean()))


def of_output(group: Group, stored: Stored) -> Iterator[Trial]:
    """The right values, stored otherwise."""
    name, output = group.last.name, group.output
    if _is_half(stored):
        cause = Cause("float16", "float16 rounding of the output; try the float16 preset", name)
        yield Trial(cause, lambda: output, FLOAT16)
    for kind, wording, change in () if group.has_boxes else _rearrangements(output):
        yield Trial(Cause(kind, f"the output is {wording}", name), partial(change, output))


def of_values(group: Group, stored: Stored) -> Iterator[Trial]:
    """Causes that take at most one run of the group to try."""
    nodes, name = group.graph.nodes, group.last.name
    if not group.has_boxes:
        yield from _affine(group, lambda change: change(group.output), stored, "the output", name)
    for value, blob in group.inputs.items():
        for kind, wording, change in _rearrangements(blob.host_array()):
            cause = Cause(kind, f"the input is {wording}", _reader(group, value))
            yield Trial(cause, partial(group.run, {}, {value: to_blob(change(blob.host_array()))}))
    yield from _half_precision(group, stored)
    for step in group.steps:
        node = nodes[step]
        keeps_shapes = [b.shape for b in node.bottom] == [b.shape for b in node.top]
        if keeps_shapes and _changes_values(step):
            cause = Cause("missing_layer", f'"{node.name}" is left out', node.name)
            yield Trial(cause, partial(group.run, {step: lambda bottoms: bottoms}))


def _half_precision(group: Group, stored: Stored) -> Iterator[Trial]:
    nodes, name = group.graph.nodes, group.last.name
    inputs = {value: to_blob(_to_half(blob.host_array())) for value, blob in group.inputs.items()}
    weights = {
        step: variant(nodes[step], weights=lambda arrays: [_to_half(a) for a in arrays])
        for step in group.steps
        if nodes[step].layer.blobs
    }
    plain = {step: partial(run, nodes[step]) for step in group.steps}
    outputs = {step: then(layer, _to_half) for step, layer in plain.items()}
    both = {step: then(layer, _to_half) for step, layer in (plain | weights).items()}
    ways: dict[str, tuple[dict[Step, Run], dict[Value, Blob]]] = {
        "the weights": (weights, {}),
        "the input": ({}, inputs),
        "the input and the weights": (weights, inputs),
        "every layer's output": (outputs, {}),
        "all values": (both, inputs),
    }
    precision = FLOAT16 if _is_half(stored) else EXACT
    for what, (changes, fed) in ways.items():
        cause = Cause("float16", f"float16 rounding of {what}; try the float16 preset", name)
        yield Trial(cause, partial(group.run, changes, fed), precision)


def inside(group: Group, stored: Stored) -> Iterator[Trial]:
    """The same causes at layers that the reference does not show, and at the group's inputs."""
    nodes = group.graph.nodes
    hidden = [step for step in group.steps[:-1] if _changes_values(step)]

    def fed(value: Value, change: Callable[[Array], Array]) -> Array:
        return group.run({}, {value: to_blob(change(group.inputs[value].host_array()))})

    def changed(step: Step, change: Callable[[Array], Array]) -> Array:
        return group.run({step: then(partial(run, nodes[step]), change)})

    for step in hidden:
        name = step.name
        half = ("float16", "subject to float16 rounding", _to_half)
        top = np.broadcast_to(np.float32(0), nodes[step].top[0].shape)
        for kind, wording, change in (*_rearrangements(top), half):
            cause = Cause(kind, f'the output of "{name}" is {wording}', name)
            yield Trial(cause, partial(changed, step, change))
    if len(hidden) > _MOST_FITTED_LAYERS or group.has_boxes or not group.last.inputs:
        return
    for value in list(group.inputs)[:_MOST_FITTED_LAYERS]:
        yield from _affine(group, partial(fed, value), stored, "the input", _reader(group, value))
    for step in hidden:
        what = f'the output of "{step.name}"'
        yield from _affine(group, partial(changed, step), stored, what, step.name)


def _affine(
    group: Group,
    with_change: Callable[[Callable[[Array], Array]], Array],
    stored: Stored,
    what: str,
    layer: str,
) -> Iterator[Trial]:
    for kind, wording, start, line in _AFFINE:
        output = partial(_on_line, with_change, line)
        values = fit(output, start, 1e-2, stored.array)
        if values and not _differs_by_channel(group, output(*values), stored.array):
            cause = Cause(kind, f"{what} is {wording.format(*values)}", layer)
            yield Trial(cause, partial(output, *values))


def _differs_by_channel(group: Group, fitted: Array, reference: Array) -> bool:
    """Whether a gain or a shift for each channel would take away most of what a fit has left.

    At a low precision, the allowance alone lets one constant pass for many that are similar.
    """
    reference = reference.reshape(fitted.shape).astype(np.float64)
    left = reference - fitted
    if np.linalg.norm(left) < _NEGLIGIBLE * np.linalg.norm(reference - group.output):
        return False
    shapes = {**group.shapes, group.end: fitted.shape}
    sums = channels_of(group.graph, group.end, shapes).sums
    gain, shift = (sums(left, x) ** 2 / sums(x, x) for x in (fitted, np.ones_like(fitted)))
    return bool(np.nansum(np.fmax(gain, shift)) > np.square(left).sum() / 2)


def _on_line(
    with_change: Callable[[Callable[[Array], Array]], Array],
    line: Callable[..., tuple[float, float]],
    *values: float,
) -> Array:
    scale, offset = line(*values)
    return with_change(lambda array: array * scale + offset)

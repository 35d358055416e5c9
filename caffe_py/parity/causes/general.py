"""Causes that can strike a layer of any type."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ...blob import Blob
from ...net.node import Node
from ...plan import ops
from ...runtime.device import Array
from ..judging.channels import channels_of
from ..judging.group import Group, variant
from ..result import Cause
from ..running import Run, Write, run, to_blob
from ..sources.arrays import EXACT, FLOAT16, Stored
from ..sources.rows import COLUMNS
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


def _end(group: Group) -> Node:
    return group.graph.nodes[group.end.node]


def _gives_boxes(group: Group) -> bool:
    return isinstance(group.graph.ops[group.end.node], ops.Detect)


def _changes_values(group: Group, index: int) -> bool:
    return not isinstance(group.graph.ops[index], ops.Reshape)


def _reader(group: Group, write: Write) -> str:
    """The first layer that computes with one of the group's inputs."""
    graph = group.graph
    reached = graph.after(graph.readers.get(write, ()))
    readers = (index for index in group.nodes if index in reached and _changes_values(group, index))
    return graph.nodes[next(readers, group.end.node)].name


def _is_half(stored: Stored) -> bool:
    return stored.precision == EXACT and np.array_equal(_to_half(stored.array), stored.array)


def _after(node: Node, change: Callable[[Array], Array]) -> Run:
    return lambda bottoms: [to_blob(change(top.host_array())) for top in run(node, bottoms)]


def without_cause(group: Group, stored: Stored) -> Iterator[Trial]:
    """What a cause must improve on: no change, and the empty output that many faults lead to."""
    yield Trial(None, lambda: group.output)
    if _gives_boxes(group):
        yield Trial(None, lambda: np.zeros((1, 1, 0, COLUMNS), np.float32))
    elif stored.array.size == group.output.size > 0:
        yield Trial(None, lambda: np.full_like(group.output, stored.array.mean()))


def of_output(group: Group, stored: Stored) -> Iterator[Trial]:
    """The right values, stored otherwise."""
    name, output = _end(group).name, group.output
    if _is_half(stored):
        cause = Cause("float16", "float16 rounding of the output; try the float16 preset", name)
        yield Trial(cause, lambda: output, FLOAT16)
    for kind, wording, change in () if _gives_boxes(group) else _rearrangements(output):
        yield Trial(Cause(kind, f"the output is {wording}", name), partial(change, output))


def of_values(group: Group, stored: Stored) -> Iterator[Trial]:
    """Causes that take at most one run of the group to try."""
    nodes, name = group.graph.nodes, _end(group).name
    if not _gives_boxes(group):
        yield from _affine(group, lambda change: change(group.output), stored, "the output", name)
    for write, blob in group.inputs.items():
        for kind, wording, change in _rearrangements(blob.host_array()):
            cause = Cause(kind, f"the input is {wording}", _reader(group, write))
            yield Trial(cause, partial(group.run, {}, {write: to_blob(change(blob.host_array()))}))
    yield from _half_precision(group, stored)
    for index in group.nodes:
        node = nodes[index]
        keeps_shapes = [b.shape for b in node.bottom] == [b.shape for b in node.top]
        if keeps_shapes and _changes_values(group, index):
            cause = Cause("missing_layer", f'"{node.name}" is left out', node.name)
            yield Trial(cause, partial(group.run, {index: lambda bottoms: bottoms}))


def _half_precision(group: Group, stored: Stored) -> Iterator[Trial]:
    nodes, name = group.graph.nodes, _end(group).name
    inputs = {write: to_blob(_to_half(blob.host_array())) for write, blob in group.inputs.items()}
    weights = {
        index: variant(nodes[index], weights=lambda arrays: [_to_half(a) for a in arrays])
        for index in group.nodes
        if nodes[index].layer.blobs
    }
    outputs = {index: _after(nodes[index], _to_half) for index in group.nodes}

    def both(index: int, bottoms: list[Blob]) -> list[Blob]:
        tops = weights.get(index, partial(run, nodes[index]))(bottoms)
        return [to_blob(_to_half(top.host_array())) for top in tops]

    ways: dict[str, tuple[dict[int, Run], dict[Write, Blob]]] = {
        "the weights": (weights, {}),
        "the input": ({}, inputs),
        "the input and the weights": (weights, inputs),
        "every layer's output": (outputs, {}),
        "all values": ({index: partial(both, index) for index in group.nodes}, inputs),
    }
    precision = FLOAT16 if _is_half(stored) else EXACT
    for what, (changes, fed) in ways.items():
        cause = Cause("float16", f"float16 rounding of {what}; try the float16 preset", name)
        yield Trial(cause, partial(group.run, changes, fed), precision)


def inside(group: Group, stored: Stored) -> Iterator[Trial]:
    """The same causes at layers that the reference does not show, and at the group's inputs."""
    nodes = group.graph.nodes
    hidden = [i for i in group.nodes[:-1] if _changes_values(group, i)]

    def fed(write: Write, change: Callable[[Array], Array]) -> Array:
        return group.run({}, {write: to_blob(change(group.inputs[write].host_array()))})

    def changed(index: int, change: Callable[[Array], Array]) -> Array:
        return group.run({index: _after(nodes[index], change)})

    for index in hidden:
        name = nodes[index].name
        half = ("float16", "subject to float16 rounding", _to_half)
        top = np.broadcast_to(np.float32(0), nodes[index].top[0].shape)
        for kind, wording, change in (*_rearrangements(top), half):
            cause = Cause(kind, f'the output of "{name}" is {wording}', name)
            yield Trial(cause, partial(changed, index, change))
    if (
        len(hidden) > _MOST_FITTED_LAYERS
        or _gives_boxes(group)
        or not group.graph.sources[group.end.node]
    ):
        return
    for write in list(group.inputs)[:_MOST_FITTED_LAYERS]:
        yield from _affine(group, partial(fed, write), stored, "the input", _reader(group, write))
    for index in hidden:
        name = nodes[index].name
        yield from _affine(group, partial(changed, index), stored, f'the output of "{name}"', name)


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

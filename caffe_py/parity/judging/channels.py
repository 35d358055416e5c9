"""Which channel of which layer each value of an output belongs to, even after it was flattened."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...errors import CaffeError
from ...plan import ops
from ...plan.graph import Value
from ...runtime.device import Array, Shape
from ..running import run, to_blob
from ..traced import NetGraph

_MOVING = (ops.Reshape, ops.Transpose, ops.Concat)
_MOST_LISTED = 8


class Channels(NamedTuple):
    numbers: Array
    """Each value's channel, in a shape that broadcasts to the output's."""
    owners: list[tuple[str, int]]
    """The layers whose channels are numbered in turn, and how many each has."""

    def sums(self, first: Array, second: Array) -> Array:
        """For each channel, the sum of the products of two arrays of the output's shape."""
        axes = list(range(first.ndim))
        kept = [axis for axis in axes if self.numbers.shape[axis] > 1]
        products = np.einsum(first, axes, second, axes, kept, dtype=np.float64)
        count = sum(count for _, count in self.owners)
        return np.bincount(self.numbers.ravel(), products.ravel(), count)

    def describe(self, chosen: Array) -> str:
        """As in '[2, 5] of "conv1", which has 12'."""
        parts, start = [], 0
        for name, count in self.owners:
            own = (chosen[(chosen >= start) & (chosen < start + count)] - start).tolist()
            start += count
            more = f" and {len(own) - _MOST_LISTED} more" if len(own) > _MOST_LISTED else ""
            if len(own) == count:
                parts.append(f'all of "{name}"')
            elif own:
                parts.append(f'{own[:_MOST_LISTED]}{more} of "{name}", which has {count}')
        return "; ".join(parts)


def along(name: str, shape: Shape, axis: int = 1) -> Channels:
    """An array that lacks the axis is one channel."""
    sizes = [size if i == axis else 1 for i, size in enumerate(shape)]
    count = shape[axis] if axis < len(shape) else 1
    return Channels(np.arange(count).reshape(sizes), [(name, count)])


def whole(shape: Shape) -> Channels:
    return along("", shape, axis=len(shape))


def channels_of(graph: NetGraph, value: Value, shapes: Mapping[Value, Shape]) -> Channels:
    """An image's own channels. Those of any other output are traced back to images."""
    step, shape = graph.writer[value], shapes[value]
    is_image = len(shape) == 4 and not isinstance(step.op, ops.Transpose)
    if step not in graph.varying:
        return whole(shape)
    if is_image:
        return along(step.name, shape)
    owners: list[tuple[str, int]] = []
    try:
        numbers = _traced(graph, value, shapes, owners)
    except (CaffeError, RecursionError):  # the reference's shapes do not fit together
        return along(step.name, shape)
    return Channels(numbers, owners) if numbers.shape == shape else along(step.name, shape)


def _traced(
    graph: NetGraph, value: Value, shapes: Mapping[Value, Shape], owners: list[tuple[str, int]]
) -> Array:
    """Layers that only move values are run on their channels' numbers."""
    step = graph.writer[value]
    if isinstance(step.op, ops.Softmax):
        return _traced(graph, step.inputs[0], shapes, owners)
    if isinstance(step.op, _MOVING):
        bottoms = [to_blob(_traced(graph, source, shapes, owners)) for source in step.inputs]
        top = run(graph.nodes[step], bottoms)[step.outputs.index(value)]
        return top.host_array().astype(np.intp)
    own, start = along(step.name, shapes[value]), sum(count for _, count in owners)
    owners += own.owners
    return np.broadcast_to(start + own.numbers, shapes[value])

"""Runs a layer on given values or gradients."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from ..blob import Blob
from ..layer import Layer
from ..net.node import Node
from ..runtime.device import Array

Run: TypeAlias = Callable[[list[Blob]], list[Blob]]
"""A layer as a function from its bottoms to its tops."""


def to_blob(array: Array) -> Blob:
    blob = Blob(array.shape)
    with np.errstate(over="ignore"):
        blob.load(array)
    return blob


def adopt(array: Array) -> Blob:
    """As `to_blob`, for an array that its owner is done with: it is copied only if it has to be."""
    if array.dtype != np.float32 or not array.flags.carray:
        return to_blob(array)
    blob = Blob(array.shape)
    blob.data_memory.adopt(array.reshape(-1))
    return blob


def as_read(node: Node, bottoms: Iterable[Blob]) -> list[Blob]:
    """A value that was written through another blob gets the shape of the node's own."""
    bottoms = list(bottoms)
    for index in node.overwritten_bottoms:
        if bottoms[index].count == node.bottom[index].count:
            bottoms[index] = adopt(bottoms[index].host_array().reshape(node.bottom[index].shape))
    return bottoms


def run(node: Node, bottoms: list[Blob], layer: Layer | None = None) -> list[Blob]:
    """The node's tops for these bottoms, which stay as they are. The net's blobs are not used."""
    return run_wired(node, bottoms, layer)[1]


def run_wired(
    node: Node, bottoms: list[Blob], layer: Layer | None = None
) -> tuple[list[Blob], list[Blob]]:
    """The bottoms and tops that the layer ran on. Where it works in place, they are one copy."""
    layer = layer or node.layer
    bottoms, tops = as_read(node, bottoms), [Blob() for _ in node.top]
    for index, blob in enumerate(node.top):
        if blob in node.bottom:
            bottoms[index] = tops[index] = to_blob(bottoms[index].host_array())
    with node.declaration:
        layer.reshape(bottoms, tops)
        layer.forward(bottoms, tops)
    return bottoms, tops


def clear_parameter_gradients(node: Node) -> None:
    for blob in node.layer.blobs:
        blob.grad = 0


def ready_for_backward(
    nodes: Sequence[Node], order: Iterable[int], seed: Callable[[int, int], Array | None]
) -> Iterator[tuple[int, Node]]:
    """Each node in turn. A top that none before has read gets the gradient `seed(node, top)`."""
    reached: set[Blob] = set()
    for index in order:
        node = nodes[index]
        for i, top in enumerate(node.top):
            diff = None if top in reached else seed(index, i)
            if diff is not None and diff.size == top.count:
                top.grad = node.layer.xp.asarray(diff.reshape(top.shape))
        reached.update(node.bottom)
        clear_parameter_gradients(node)
        yield index, node

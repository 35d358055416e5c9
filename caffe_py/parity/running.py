"""A net as values that never change: each write of a blob is a value of its own."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from ..blob import Blob
from ..layer import Layer
from ..net import Net
from ..net.node import Node
from ..plan import ops
from ..plan.ops import Op
from ..proto.caffe_pb2 import TRAIN, PoolingParameter
from ..runtime.device import Array

Run: TypeAlias = Callable[[list[Blob]], list[Blob]]
"""A layer as a function from its bottoms to its tops."""

_FIRST_SHAPE_ONLY_BOTTOM = {"PriorBox": 0, "Crop": 1}
_DECIDING = (
    *(ops.Detect, ops.Propose, ops.ArgMax, ops.PoolWithPositions),
    *(ops.RoIPool, ops.PositionSensitivePool),
)


class Write(NamedTuple):
    node: int
    top: int


class Graph:
    def __init__(self, net: Net) -> None:
        self.net, self.nodes = net, net.nodes
        self.sources: list[list[Write]] = []
        """For each node, the write that each bottom reads."""
        self.chains: dict[Blob, list[Write]] = {}
        """Each blob's writes: the layer that makes it, then those that work on it in place."""
        self.readers: dict[Write, list[int]] = {}
        for index, node in enumerate(self.nodes):
            self.sources.append([self.chains[blob][-1] for blob in node.bottom])
            for source in self.sources[-1]:
                self.readers.setdefault(source, []).append(index)
            for write, blob in zip(self.writes(index), node.top, strict=True):
                self.chains.setdefault(blob, []).append(write)
        self._overwritten = self._find_overwritten()

    def _find_overwritten(self) -> dict[Write, Write]:
        overwritten: dict[Write, Write] = {}
        for index, node in reversed(list(enumerate(self.nodes))):
            for write, blob in zip(self.writes(index), node.top, strict=True):
                if blob in node.bottom:
                    overwritten[self.sources[index][write.top]] = overwritten.get(write, write)
                elif write in overwritten and _shares_storage(node):
                    source = self.sources[index][0]
                    overwritten[source] = max(overwritten[write], overwritten.get(source, write))
        return overwritten

    @cached_property
    def ops(self) -> list[Op | None]:
        """What each layer does. They hold the weights, so ask only once those are loaded."""
        return [node.layer.describe(node.bottom, node.top) for node in self.nodes]

    @cached_property
    def varying(self) -> set[int]:
        """The nodes whose values depend on those of the net's inputs, as priors do not."""
        return self.after(i for i, node in enumerate(self.nodes) if node.type == "Input")

    def after(self, nodes: Iterable[int]) -> set[int]:
        """These nodes and all whose values depend on theirs."""
        found = set(nodes)
        for index in range(len(self.nodes)):
            if any(source.node in found for source in self.value_sources(index)):
                found.add(index)
        return found

    def leading_to(self, nodes: Iterable[int]) -> set[int]:
        """The nodes on whose values any of these depends."""
        sources = [source.node for node in nodes for source in self.value_sources(node)]
        return set(self.behind(sources, (), shapes=False))

    def merged(self, write: Write) -> list[Write]:
        """The BatchNorm and Scale layers after a write that a port may merge into its layer."""
        found = []
        while len(readers := self.readers.get(write, [])) == 1:
            if not isinstance(self.ops[readers[0]], ops.Affine):
                break
            write = Write(readers[0], 0)
            found.append(write)
        return found

    def writes(self, node: int) -> list[Write]:
        return [Write(node, top) for top in range(len(self.nodes[node].top))]

    def blob(self, write: Write) -> Blob:
        return self.nodes[write.node].top[write.top]

    def blob_name(self, write: Write) -> str:
        return self.nodes[write.node].top_names[write.top]

    def final(self, write: Write) -> Write:
        """The write that this one's storage holds after a whole forward pass."""
        return self._overwritten.get(write, write)

    def value_sources(self, node: int) -> list[Write]:
        """The writes whose values, and not just whose shapes, the node depends on."""
        return self.sources[node][: _FIRST_SHAPE_ONLY_BOTTOM.get(self.nodes[node].type)]

    def behind(self, nodes: Sequence[int], known: Container[Write], shapes: bool) -> list[int]:
        """These nodes and all that lead to them from `known` writes, in net order."""
        found, pending = set(nodes), list(nodes)
        while pending:
            node = pending.pop()
            for source in self.sources[node] if shapes else self.value_sources(node):
                if source not in known and source.node not in found:
                    found.add(source.node)
                    pending.append(source.node)
        return sorted(found)

    def release(self, node: int, values: dict[Write, Blob]) -> None:
        """Forget the values that no layer after this one reads."""
        for write in (*self.sources[node], *self.writes(node)):
            if self.readers.get(write, [node])[-1] <= node:
                values.pop(write, None)


def _shares_storage(node: Node) -> bool:
    if node.type in ("Concat", "Slice"):
        return len(node.bottom) == len(node.top) == 1
    if node.type == "Permute":
        order = list(node.declaration.param.permute_param.order)
        return order == list(range(len(order)))
    return node.type in ("Split", "Flatten", "Reshape")


def is_random(node: Node) -> bool:
    stochastic = node.declaration.param.pooling_param.pool == PoolingParameter.STOCHASTIC
    return node.layer.phase == TRAIN and (node.type == "Dropout" or stochastic)


def decides(op: Op | None) -> bool:
    """Whether rounding in the bottoms can change the tops by much."""
    return isinstance(op, _DECIDING) or (isinstance(op, ops.Function) and op.name == "step")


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


def run(node: Node, bottoms: list[Blob], layer: Layer | None = None) -> list[Blob]:
    """The node's tops for these bottoms, which stay as they are. The net's blobs are not used."""
    return run_wired(node, bottoms, layer)[1]


def run_wired(
    node: Node, bottoms: list[Blob], layer: Layer | None = None
) -> tuple[list[Blob], list[Blob]]:
    """The bottoms and tops that the layer ran on. Where it works in place, they are one copy."""
    layer = layer or node.layer
    bottoms, tops = list(bottoms), [Blob() for _ in node.top]
    for index, blob in enumerate(node.top):
        if blob in node.bottom:
            bottoms[index] = tops[index] = to_blob(bottoms[index].host_array())
    with node.declaration:
        layer.reshape(bottoms, tops)
        layer.forward(bottoms, tops)
    return bottoms, tops

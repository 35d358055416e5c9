"""The layers between some of the reference's values and one more, run again with changes."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from ..blob import Blob
from ..device import Array, Shape
from ..net.node import Node
from ..proto.caffe_pb2 import LayerParameter
from ..registry import create_layer
from .arrays import Precision
from .graph import Graph, Run, Write, run, to_blob
from .tolerances import Preset

_ACCUMULATING = ("Convolution", "Deconvolution", "InnerProduct")
_INPUT_SHARE = 1 / 8
"""Of a convolution's rounding, the part that any layer may have on the values that it reads."""


class Group:
    def __init__(
        self,
        graph: Graph,
        nodes: list[int],
        end: Write,
        inputs: Mapping[Write, Blob],
        shapes: Mapping[Write, Shape],
    ) -> None:
        self.graph, self.nodes, self.end, self.inputs = graph, nodes, end, inputs
        self._shapes = shapes

    @cached_property
    def _unchanged(self) -> dict[Write, Blob]:
        return self._evaluate(dict(self.inputs), {}, set(self.nodes))

    @property
    def output(self) -> Array:
        return self._unchanged[self.end].host_array()

    def bottoms(self, node: int) -> list[Blob]:
        return self._bottoms(node, self._unchanged)

    def _bottoms(self, node: int, values: Mapping[Write, Blob]) -> list[Blob]:
        """A bottom that is in no layer's way to the end is there only for its shape."""
        sources = self.graph.sources[node]
        return [values[w] if w in values else Blob(self._shapes[w]) for w in sources]

    def run(self, changes: Mapping[int, Run], inputs: Mapping[Write, Blob] | None = None) -> Array:
        """The output with other functions for some layers, and other values for some inputs."""
        stale = set(changes)
        for index in self.nodes:
            sources = self.graph.sources[index]
            if any(
                w in (inputs or ()) or (w.node in stale and w not in self.inputs) for w in sources
            ):
                stale.add(index)
        values = self._evaluate({**self._unchanged, **(inputs or {})}, changes, stale)
        return values[self.end].host_array()

    def _evaluate(
        self, values: dict[Write, Blob], changes: Mapping[int, Run], stale: set[int]
    ) -> dict[Write, Blob]:
        for index in self.nodes:
            node = self.graph.nodes[index]
            if index in stale and node.type != "Input":
                bottoms = self._bottoms(index, values)
                tops = changes[index](bottoms) if index in changes else run(node, bottoms)
                written = zip(self.graph.writes(index), tops, strict=True)
                values.update((write, top) for write, top in written if write not in self.inputs)
        return values

    def rounded_otherwise(
        self, precisions: Mapping[Write, Precision], preset: Preset, seed: int
    ) -> Array:
        """The output with the noise of the dump's precision and of a sound port's arithmetic."""
        rng = np.random.default_rng(seed)

        def noisy(node: Node) -> Run:
            return lambda bottoms: [
                to_blob(_with_noise(top.host_array(), preset, rng)) for top in run(node, bottoms)
            ]

        inputs = {}
        for write, blob in self.inputs.items():
            values = blob.host_array()
            reach = precisions[write].around(values) + preset.rounding * _INPUT_SHARE * abs(values)
            reach = np.where(values == np.round(values), 0, reach)  # labels, indices and zeros
            inputs[write] = to_blob(values + reach * uniform(values.shape, rng))
        nodes = self.graph.nodes
        changes = {i: noisy(nodes[i]) for i in self.nodes if nodes[i].type in _ACCUMULATING}
        return self.run(changes, inputs)


def _with_noise(values: Array, preset: Preset, rng: np.random.Generator) -> Array:
    axes = tuple(range(2 if values.ndim > 2 and not preset.is_per_tensor else 0, values.ndim))
    peaks = np.abs(values).max(axes, keepdims=True, initial=0)
    return np.asarray(values + preset.rounding * peaks * uniform(values.shape, rng))


def uniform(shape: Shape, rng: np.random.Generator) -> Array:
    return np.asarray(2 * rng.random(shape, np.float32) - 1)


def variant(
    node: Node,
    edit: Callable[[LayerParameter], object] = lambda param: None,
    weights: Callable[[list[Array]], list[Array]] = lambda arrays: arrays,
) -> Run:
    """The node's layer with edited settings or weights. The net's own layer stays as it is."""

    def run_variant(bottoms: list[Blob]) -> list[Blob]:
        param = LayerParameter()
        param.CopyFrom(node.layer.layer_param)
        edit(param)
        layer = create_layer(param)
        layer.setup(bottoms, [Blob() for _ in node.top])
        arrays = weights([blob.host_array() for blob in node.layer.blobs])
        for blob, array in zip(layer.blobs, arrays, strict=True):
            blob.load(array)
        return run(node, bottoms, layer)

    return run_variant

"""The layers between some of the reference's values and one more, run again with changes."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

from ...blob import Blob
from ...net.node import Node
from ...proto.caffe_pb2 import LayerParameter
from ...registry import create_layer
from ...runtime.device import Array, Shape
from ..running import Graph, Run, Write, run


class Group:
    def __init__(
        self,
        graph: Graph,
        nodes: list[int],
        end: Write,
        read_inputs: Callable[[], Mapping[Write, Blob]],
        shapes: Mapping[Write, Shape],
    ) -> None:
        self.graph, self.nodes, self.end, self.shapes = graph, nodes, end, shapes
        self._read_inputs = read_inputs

    @cached_property
    def inputs(self) -> Mapping[Write, Blob]:
        return self._read_inputs()

    @cached_property
    def _unchanged(self) -> dict[Write, Blob]:
        return self._evaluate(dict(self.inputs), {}, set(self.nodes))

    @cached_property
    def ending(self) -> tuple[Array, list[Blob]]:
        """The output, and the last layer's bottoms. Whoever has them already may set this."""
        return self._unchanged[self.end].host_array(), self.bottoms(self.end.node)

    @property
    def output(self) -> Array:
        return self.ending[0]

    def bottoms(self, node: int) -> list[Blob]:
        return self._bottoms(node, self._unchanged)

    def _bottoms(self, node: int, values: Mapping[Write, Blob]) -> list[Blob]:
        """A bottom that is in no layer's way to the end is there only for its shape."""
        sources = self.graph.sources[node]
        return [values[w] if w in values else Blob(self.shapes[w]) for w in sources]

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
            if index in stale:
                self._step(index, values, changes)
        return values

    def walk(
        self, changes: Mapping[int, Run], inputs: Mapping[Write, Blob]
    ) -> Iterator[tuple[Write, Blob]]:
        """Each value in turn, from a run of its own that keeps only what is still needed."""
        values = {**self.inputs, **inputs}
        for index in self.nodes:
            self._step(index, values, changes)
            yield from ((w, values[w]) for w in self.graph.writes(index) if w in values)
            self.graph.release(index, values)

    def _step(self, index: int, values: dict[Write, Blob], changes: Mapping[int, Run]) -> None:
        node = self.graph.nodes[index]
        if node.type != "Input":
            bottoms = self._bottoms(index, values)
            tops = changes[index](bottoms) if index in changes else run(node, bottoms)
            written = zip(self.graph.writes(index), tops, strict=True)
            values.update((write, top) for write, top in written if write not in self.inputs)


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

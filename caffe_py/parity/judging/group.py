"""The layers between some of the reference's values and one more, run again with changes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ...blob import Blob
from ...net.node import Node
from ...plan.graph import Step, Value
from ...proto.caffe_pb2 import LayerParameter
from ...registry import create_layer
from ...runtime.device import Array, Shape
from ..running import Run, as_read, run
from ..traced import NetGraph


@dataclass(eq=False)
class Group:
    graph: NetGraph
    steps: list[Step]
    end: Value
    read_inputs: Callable[[], Mapping[Value, Blob]]
    shapes: Mapping[Value, Shape]
    always: Mapping[Step, Run] = field(default_factory=dict)
    """Changes that every run has."""

    def __post_init__(self) -> None:
        self.last, self.has_boxes = self.graph.writer[self.end], self.graph.has_boxes(self.end)

    @cached_property
    def inputs(self) -> Mapping[Value, Blob]:
        return self.read_inputs()

    @cached_property
    def _unchanged(self) -> dict[Value, Blob]:
        return self._evaluate(dict(self.inputs), {}, self.steps)

    @cached_property
    def ending(self) -> tuple[Array, list[Blob]]:
        """The output, and the last layer's bottoms. Whoever has them already may set this."""
        return self._unchanged[self.end].host_array(), self._bottoms(self.last, self._unchanged)

    @property
    def output(self) -> Array:
        return self.ending[0]

    def _bottoms(self, step: Step, values: Mapping[Value, Blob]) -> list[Blob]:
        """A bottom that is in no layer's way to the end is there only for its shape."""
        bottoms = (values[v] if v in values else Blob(self.shapes[v]) for v in step.inputs)
        return as_read(self.graph.nodes[step], bottoms)

    def run(self, changes: Mapping[Step, Run], inputs: Mapping[Value, Blob] | None = None) -> Array:
        """The output with other functions for some layers, and other values for some inputs."""
        changed, stale = set(inputs or ()), []
        for step in self.steps:
            if step in changes or not changed.isdisjoint(step.inputs):
                stale.append(step)
                changed.update(value for value in step.outputs if value not in self.inputs)
        values = self._evaluate({**self._unchanged, **(inputs or {})}, changes, stale)
        return values[self.end].host_array()

    def _evaluate(
        self, values: dict[Value, Blob], changes: Mapping[Step, Run], steps: list[Step]
    ) -> dict[Value, Blob]:
        changes = {**self.always, **changes}
        for step in steps:
            node = self.graph.nodes[step]
            if not node.is_input:
                bottoms = self._bottoms(step, values)
                tops = changes[step](bottoms) if step in changes else run(node, bottoms)
                written = zip(step.outputs, tops, strict=True)
                values.update((value, top) for value, top in written if value not in self.inputs)
        return values

    def walk(
        self, changes: Mapping[Step, Run], inputs: Mapping[Value, Blob]
    ) -> Iterator[tuple[Value, Array]]:
        """Each value in turn, from a run of its own that keeps only what is still needed."""
        values = {**self.inputs, **inputs}
        for step in self.steps:
            self._evaluate(values, changes, [step])
            yield from ((v, values[v].host_array()) for v in step.outputs if v in values)
            self.graph.release(step, values)


def advance(walk: Iterator[tuple[Value, Array]], wanted: Value) -> Array:
    """Go on with a walk as far as this value."""
    return next(array for value, array in walk if value == wanted)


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

"""A net's graph, with the layer behind each step and the blob behind each value."""

from dataclasses import replace

from ..blob import Blob
from ..net import Net
from ..net.node import Node
from ..net.tracing import Trace
from ..plan import ops
from ..plan.graph import Graph, Step, Value


class NetGraph(Graph):
    """One step for each layer. A value has one user, unless blobs that share it are overwritten.

    Operators are made from the weights, so load those first. A value keeps the shape that it had
    then, so ask its blob for the present one.
    """

    def __init__(self, net: Net) -> None:
        trace = Trace(net.nodes)
        # A reference knows only what layers wrote, so a view stands for the value that it shows.
        views = {s.outputs[0]: s.inputs for s in trace.graph().steps if not s.layers}
        steps = []
        self.declared: dict[Step, list[Value]] = {}
        """The values of each step's own bottoms, which its gradients belong to."""
        for step, node in zip(trace.layers, net.nodes, strict=True):
            shown, own = ([views.get(v, (v, v))[i] for v in step.inputs] for i in range(2))
            node.overwritten_bottoms = [i for i, value in enumerate(step.inputs) if value in views]
            steps.append(replace(step, inputs=shown))
            self.declared[steps[-1]] = own
        super().__init__(steps)
        self.net, self.nodes = net, dict(zip(steps, net.nodes, strict=True))
        self.blobs: dict[Value, Blob] = {}
        self.chains: dict[Blob, list[Value]] = {}
        """Each blob's values: from the layer that makes it, then from those that work in place."""
        for step, node in self.nodes.items():
            for value, blob in zip(step.outputs, node.top, strict=True):
                self.blobs[value] = blob
                self.chains.setdefault(blob, []).append(value)
        self._order = {value: index for index, value in enumerate(self.blobs)}
        uses = ((value, step) for step in steps for value in (*step.inputs, *self.declared[step]))
        self._last_user = dict(uses)
        self.used = set(self._last_user)
        """Be it only for their shapes."""
        self.varying = {*(self.writer[value] for value in self.inputs), *self.after(self.inputs)}
        """The steps that depend on the values of the net's inputs, as priors do not."""
        self.taps: dict[Value, Blob] = {}
        """Blobs that the net's fused plan writes, for values that it would overwrite in place."""
        self.final = {
            value: max(value, trace.written.get(blob.data_memory, value), key=self.order)
            for value, blob in self.blobs.items()
        }
        """What each value's storage holds after a whole forward pass."""

    def order(self, value: Value) -> int:
        return self._order[value]

    def node_of(self, value: Value) -> Node:
        return self.nodes[self.writer[value]]

    def has_boxes(self, value: Value) -> bool:
        return isinstance(self.writer[value].op, ops.Detect)

    def in_place(self, value: Value) -> list[Value]:
        """The value, and those that take its place in its blob."""
        chain = self.chains[self.blobs[value]]
        return chain[chain.index(value) :]

    def merged(self, value: Value) -> list[Step]:
        """The BatchNorm and Scale layers after a value that a port may merge into its layer."""
        found = []
        while (reader := self.only_reader(value)) and isinstance(reader.op, ops.Affine):
            found.append(reader)
            value = reader.outputs[0]
        return found

    def release(self, step: Step, values: dict[Value, Blob]) -> None:
        """Forget the values that no step after this one needs."""
        for value in (*step.inputs, *self.declared[step], *step.outputs):
            if self._last_user.get(value, step) is step:
                values.pop(value, None)

"""The net's real forward pass, and its values for each write."""

from collections.abc import Iterable, Iterator, Mapping

from ...blob import Blob
from ...runtime.device import Array
from ..pairing.names import Match
from ..running import Graph, Write, run
from .channels import whole
from .comparison import Meter, meter_for
from .tolerances import Preset


class RealPass:
    def __init__(self, graph: Graph, matches: list[Match], inputs: Mapping[Write, Blob]) -> None:
        """Run the whole net, keeping what the entries need.

        A convolution whose output is wanted before its in-place ReLU writes to a blob of its own
        for this pass, which spares running it again.
        """
        self.graph, self.inputs = graph, inputs
        writes = [write for match in matches for write in match.candidates]
        writes += [source for write in writes for source in graph.value_sources(write.node)]
        certain = (match.candidates[0] for match in matches if len(match.candidates) == 1)
        blobs = {write: graph.blob(write) for write in writes}
        self._taps = {w: Blob(blobs[w].shape) for w in certain if _is_rectified_in_place(graph, w)}
        try:
            _connect(graph, self._taps)
            # Asked for beforehand, these hold the fused plan's own values, and cost no second pass.
            graph.net.forward_loss(keep=[*blobs.values(), *self._taps.values()])
        finally:
            _connect(graph, {write: blobs[write] for write in self._taps})

    def meter(self, write: Write, ours: Array, preset: Preset) -> Meter:
        """Saturation is no layer's fault, but in a whole pass it counts, for the harm it does."""
        node, op = self.graph.nodes[write.node], self.graph.ops[write.node]
        plain = preset._replace(levels=None)
        return meter_for(node, op, ours, node.bottom, whole(ours.shape), plain)

    def values(self, wanted: Iterable[Write]) -> Iterator[dict[Write, Blob]]:
        """For each node in turn, its tops.

        The net's blobs hold only the last write of each. Earlier ones that are wanted are computed
        again from the real values of their bottoms.
        """
        graph = self.graph
        writes = (write for chain in graph.chains.values() for write in chain)
        held = {write: graph.blob(write) for write in writes if graph.final(write) == write}
        held |= {**self.inputs, **self._taps}
        again = set(graph.behind([w.node for w in wanted if w not in held], held, shapes=True))
        values: dict[Write, Blob] = {}
        for index, node in enumerate(graph.nodes):
            if index in again and node.type != "Input":
                bottoms = [held.get(source) or values[source] for source in graph.sources[index]]
                values.update(zip(graph.writes(index), run(node, bottoms), strict=True))
            yield {w: blob for w in graph.writes(index) if (blob := held.get(w) or values.get(w))}
            graph.release(index, values)


def _is_rectified_in_place(graph: Graph, write: Write) -> bool:
    node, following = graph.nodes[write.node], graph.nodes[write.node + 1 : write.node + 2]
    return node.type == "Convolution" and any(
        relu.type == "ReLU" and node.top == relu.bottom == relu.top != node.bottom
        for relu in following
    )


def _connect(graph: Graph, blobs: Mapping[Write, Blob]) -> None:
    """Make each write go to this blob, and the next layer read it there."""
    for write, blob in blobs.items():
        graph.nodes[write.node].top[0] = graph.nodes[write.node + 1].bottom[0] = blob

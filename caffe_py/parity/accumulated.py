"""The values of the net's real forward pass, for each write."""

from collections.abc import Iterable, Iterator, Mapping

from ..blob import Blob
from .graph import Graph, Write, run


def real_values(
    graph: Graph, inputs: Mapping[Write, Blob], wanted: Iterable[Write]
) -> Iterator[dict[Write, Blob]]:
    """For each node in turn, its tops. The pass must have run.

    The net's blobs hold only the last write of each. Earlier ones that are wanted are computed
    again, from the real values of their bottoms.
    """
    lost = [write.node for write in wanted if graph.final(write) != write]
    writes = (write for chain in graph.chains.values() for write in chain)
    held = {write: graph.blob(write) for write in writes if graph.final(write) == write} | {
        **inputs
    }
    again = set(graph.behind(lost, held, shapes=True))
    values: dict[Write, Blob] = {}
    for index, node in enumerate(graph.nodes):
        if index in again and node.type != "Input":
            bottoms = [held.get(source) or values[source] for source in graph.sources[index]]
            values.update(zip(graph.writes(index), run(node, bottoms), strict=True))
        yield {w: blob for w in graph.writes(index) if (blob := held.get(w) or values.get(w))}
        graph.release(index, values)

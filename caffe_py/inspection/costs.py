"""Each layer's parameters, arithmetic and memory, from shapes alone."""

from dataclasses import dataclass

from ..net import Net
from ..runtime.device import Shape
from ..runtime.memory import Memory


@dataclass(frozen=True)
class LayerCost:
    name: str
    type: str
    tops: dict[str, Shape]
    parameter_shapes: list[Shape]
    parameters: int
    """Without those that it shares with an earlier layer."""
    flops: int
    """Two for each multiply-add with a weight matrix or kernel. Other arithmetic is left out."""
    top_bytes: int
    """Without tops that use an earlier blob's storage, such as in-place ones."""


def layer_costs(net: Net) -> list[LayerCost]:
    counted: set[Memory] = set()

    def is_new(memory: Memory) -> bool:
        seen = memory in counted
        counted.add(memory)
        return not seen

    return [
        LayerCost(
            node.name,
            node.type,
            {name: top.shape for name, top in zip(node.top_names, node.top, strict=True)},
            [blob.shape for blob in node.layer.blobs],
            sum(blob.count for blob in node.layer.blobs if is_new(blob.data_memory)),
            2 * node.layer.multiply_adds(node.bottom, node.top),
            sum(top.count * top.dtype.itemsize for top in node.top if is_new(top.data_memory)),
        )
        for node in net.declared_nodes
    ]

"""Each layer's parameters, arithmetic and memory, from shapes alone."""

from dataclasses import dataclass

from ..net import Net, Node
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
            2 * _multiply_adds(node),
            sum(top.count * top.dtype.itemsize for top in node.top if is_new(top.data_memory)),
        )
        for node in net.declared_nodes
    ]


def _multiply_adds(node: Node) -> int:
    blobs = node.layer.blobs
    if not blobs or not blobs[0].count:
        return 0
    if node.type in ("LSTM", "RNN"):
        steps, streams = node.bottom[0].shape[:2]
        return steps * streams * sum(blob.count for blob in blobs if blob.ndim == 2)
    if node.type == "InnerProduct":
        outputs = node.declaration.param.inner_product_param.num_output
        return node.top[0].count * blobs[0].count // outputs
    if "convolution" in node.type.lower():
        windows = node.bottom if node.type == "Deconvolution" else node.top
        return sum(blob.count for blob in windows) * blobs[0].count // blobs[0].shape[0]
    return 0
